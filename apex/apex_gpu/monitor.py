"""Follows processes through their segments."""

from pathlib import Path

from apex_gpu.analysis.names import short_name
from apex_gpu.ring.folder import Run
from apex_gpu.ring.segment import Segment, SegmentError
from apex_gpu.snapshot import Kernel, Process, Snapshot


class Monitor:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._segments: dict[Path, Segment] = {}
        self._problems: dict[Path, str] = {}

    def poll(self) -> None:
        for path in self._run.segment_paths():
            try:
                if path not in self._segments:
                    self._segments[path] = Segment(path)
                self._segments[path].read_records()
            except (SegmentError, OSError) as error:
                self._segments.pop(path, None)
                self._problems[path] = f"cannot read {path}: {error}"

    def snapshot(self) -> Snapshot:
        self.poll()
        processes = []
        for segment in self._segments.values():
            state = segment.read_state()
            counts = zip(segment.names, state.name_launches, strict=True)
            kernels = [Kernel(short_name(name), name, count) for name, count in counts if count]
            kernels.sort(key=lambda kernel: -kernel.launches)
            processes.append(Process(segment.identity, state, kernels))
        return Snapshot(processes, list(self._problems.values()))

"""A timeline in the Trace Event format, which ui.perfetto.dev and chrome://tracing open."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

import numpy as np

from apex_gpu.analysis.names import short_name
from apex_gpu.analysis.process import CALL_NAMES
from apex_gpu.model.events import Event, GpuReadings, Update
from apex_gpu.model.snapshot import Snapshot
from apex_gpu.ring.layout import DEFERRED, FAILED, Kind

# The viewer runs out of memory at a few times this.
MOST_SLICES = 1_000_000
TRACKS, SAMPLES_TRACK = 10_000, 1000
UNNAMED = json.dumps(short_name(""))
GPUS_PID = 0
UNITS = {Kind.LAUNCH.value: "blocks", Kind.REPLAY.value: "kernels"}


class Timeline:
    """Each process gets an equal share of the slices, from `skip_seconds` on."""

    def __init__(self, snapshot: Snapshot, skip_seconds: float) -> None:
        self._snapshot, self._skip = snapshot, skip_seconds
        identities = [process.identity for process in snapshot.processes]
        self._origin_ns = min((each.start_unix_ns for each in identities), default=0)
        self._pids = {each.id: number for number, each in enumerate(identities, 1)}
        self._room = {each.id: MOST_SLICES // len(identities) for each in identities}
        self._names: dict[str, list[str]] = {each.id: [] for each in identities}
        self.left_out = 0

    def write(self, events: Iterable[Event], file: TextIO) -> None:
        file.write('{"displayTimeUnit":"ns","traceEvents":[\n')
        file.write(",\n".join(map(json.dumps, self._labels())))
        for event in events:
            if isinstance(event, GpuReadings):
                file.writelines(f",\n{json.dumps(entry)}" for entry in self._power(event))
            elif isinstance(event, Update):
                file.writelines(self._slices(event))
        file.write("\n]}\n")

    def _labels(self) -> Iterator[dict[str, Any]]:
        def label(what: str, name: str, **where: int) -> dict[str, Any]:
            return {"ph": "M", "name": f"{what}_name", "args": {"name": name}, **where}

        note = " (simulated)" if self._snapshot.simulated else ""
        yield label("process", f"GPUs{note}", pid=GPUS_PID)
        for process in self._snapshot.processes:
            pid = self._pids[process.identity.id]
            yield label("process", process.label + note, pid=pid)
            yield label("thread", "sampled GPU times", pid=pid, tid=pid * TRACKS + SAMPLES_TRACK)

    def _power(self, readings: GpuReadings) -> Iterator[dict[str, Any]]:
        seconds = readings.unix_time - self._origin_ns / 1e9
        for gpu in readings.gpus:
            if gpu.power_watts is not None and seconds >= self._skip:
                yield {
                    "ph": "C",
                    "name": f"{gpu.uuid} power",
                    "pid": GPUS_PID,
                    "ts": round(seconds * 1e6),
                    "args": {"watts": gpu.power_watts},
                }

    def _slices(self, update: Update) -> Iterator[str]:
        """As text: a `json.dumps` for each would take most of the command's time."""
        who = update.identity
        if who.id not in self._pids:
            return  # It began after the first reading of a file that is still being written.
        names, pid = self._names[who.id], self._pids[who.id]
        names += (json.dumps(short_name(name)) for name in update.new_names)
        offset = (who.start_unix_ns - self._origin_ns) / 1e9
        first_tick = who.start_ticks + (self._skip - offset) * who.ticks_per_second
        wanted = update.records[update.records["time"] >= first_tick]
        records = wanted[: self._room[who.id]]
        self._room[who.id] -= len(records)
        self.left_out += len(wanted) - len(records)
        elapsed = (records["time"] - np.uint64(who.start_ticks)).view(np.int64)
        starts = (offset + elapsed / who.ticks_per_second) * 1e6
        lengths = records["duration"] / who.ticks_per_second * 1e6
        fields = (records[name] for name in ("amount", "subject", "thread", "kind", "flags"))
        rows = zip(*(each.tolist() for each in (starts, lengths, *fields)), strict=True)
        # The viewer takes thread ids to be unique across processes.
        first_track, sample = pid * TRACKS, Kind.GPU_TIME.value
        for start, length, amount, subject, thread, kind, flags in rows:
            name = names[subject] if subject < len(names) else UNNAMED
            head = f',\n{{"name":{name},"pid":{pid},"ts":{start:.3f}'
            if kind == sample:
                # The sample has the kernel's duration, but not its start.
                yield (
                    f'{head},"ph":"i","cat":"sample","tid":{first_track + SAMPLES_TRACK},'
                    f'"args":{{"gpu_microseconds":{amount / 1e3}}}}}'
                )
                continue
            arguments = [f'"{UNITS.get(kind, "bytes")}":{amount}'] if amount else []
            if flags & DEFERRED:
                arguments.append('"deferred":true')
            if flags & FAILED:
                arguments.append('"failed":true')
            yield (
                f'{head},"ph":"X","cat":"{CALL_NAMES.get(kind, "other")}","dur":{length:.3f},'
                f'"tid":{first_track + thread},"args":{{{",".join(arguments)}}}}}'
            )

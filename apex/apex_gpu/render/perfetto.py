"""A timeline in the Trace Event format, which ui.perfetto.dev and chrome://tracing open."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from apex_gpu.analysis.names import short_name
from apex_gpu.analysis.process import CALL_NAMES
from apex_gpu.events import Event, GpuReadings, Update
from apex_gpu.ring.layout import DEFERRED, FAILED, Kind
from apex_gpu.snapshot import Snapshot

# The viewer runs out of memory at a few times this.
MOST_SLICES = 1_000_000
SAMPLES_TRACK = 1000
GPUS_PID = 0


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
            entries = self._power(event) if isinstance(event, GpuReadings) else self._slices(event)
            file.writelines(f",\n{json.dumps(entry, separators=(',', ':'))}" for entry in entries)
        file.write("\n]}\n")

    def _labels(self) -> Iterator[dict[str, Any]]:
        def label(what: str, name: str, **where: int) -> dict[str, Any]:
            return {"ph": "M", "name": f"{what}_name", "args": {"name": name}, **where}

        note = " (simulated)" if self._snapshot.simulated else ""
        yield label("process", f"GPUs{note}", pid=GPUS_PID)
        for process in self._snapshot.processes:
            pid = self._pids[process.identity.id]
            yield label("process", process.label + note, pid=pid)
            yield label("thread", "sampled GPU times", pid=pid, tid=pid * 10_000 + SAMPLES_TRACK)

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

    def _slices(self, update: Update) -> Iterator[dict[str, Any]]:
        who = update.identity
        if who.id not in self._pids:
            return  # It began after the first reading of a file that is still being written.
        names, pid = self._names[who.id], self._pids[who.id]
        names += map(short_name, update.new_names)
        offset = (who.start_unix_ns - self._origin_ns) / 1e9
        first_tick = who.start_ticks + (self._skip - offset) * who.ticks_per_second
        wanted = update.records[update.records["time"] >= first_tick]
        records = wanted[: self._room[who.id]]
        self._room[who.id] -= len(records)
        self.left_out += len(wanted) - len(records)
        for time, ticks, _, amount, subject, thread, kind, flags in records.tolist():
            entry = {
                "name": names[subject] if subject < len(names) else short_name(""),
                "pid": pid,
                "ts": round((offset + who.seconds(time - who.start_ticks)) * 1e6, 3),
            }
            if kind == Kind.GPU_TIME:
                # The sample has the kernel's duration, but not its start.
                track, arguments = SAMPLES_TRACK, {"gpu_microseconds": amount / 1e3}
                entry |= {"ph": "i", "cat": "sample"}
            else:
                track = thread
                arguments = {"blocks" if kind == Kind.LAUNCH else "bytes": amount} if amount else {}
                arguments |= {"deferred": True} if flags & DEFERRED else {}
                arguments |= {"failed": True} if flags & FAILED else {}
                microseconds = round(who.seconds(ticks) * 1e6, 3)
                entry |= {"ph": "X", "cat": CALL_NAMES.get(kind, "other"), "dur": microseconds}
            # The viewer takes thread ids to be unique across processes.
            yield {**entry, "tid": pid * 10_000 + track, "args": arguments}

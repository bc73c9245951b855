"""Successive snapshots, and the rates and trends that they give."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from apex_gpu.model.figures import BUSY_SHARE, STEP_JOULES, STEP_SECONDS
from apex_gpu.model.snapshot import Process, Snapshot
from apex_gpu.services.monitor import Monitor

KEPT_POINTS = 300


def live_snapshots(all_users: bool, interval: float) -> Iterator[Snapshot]:
    with Monitor(all_users) as monitor:
        while True:
            yield monitor.snapshot()
            monitor.watch(interval)


class Point(NamedTuple):
    """A process at one update. None is unknown."""

    launch_rate: float | None  # graph replays included
    deferred_share: float | None
    step_seconds: float | None
    step_joules: float | None
    busy_share: float | None
    power_watts: float | None  # of the whole GPUs that it uses
    live_bytes: int | None


class History:
    def __init__(self) -> None:
        self.latest = Snapshot(0, [], [], None, [], [])
        self._earlier: dict[str, Process] = {}
        self._points: dict[str, deque[Point]] = {}

    def add(self, snapshot: Snapshot) -> None:
        self._earlier = {each.identity.id: each for each in self.latest.processes}
        self.latest, before, self._points = snapshot, self._points, {}
        for process in snapshot.processes:
            key = process.identity.id
            self._points[key] = before.get(key, deque(maxlen=KEPT_POINTS))
            self._points[key].append(self._point(process))

    def points(self, process: Process) -> deque[Point]:
        return self._points[process.identity.id]

    def kernel_rates(self, process: Process) -> dict[str, float]:
        """Launches a second in the last interval, by symbol."""
        earlier, seconds = self._interval(process)
        if not seconds:
            return {}
        before = {kernel.symbol: kernel.launches for kernel in earlier.kernels}
        return {
            kernel.symbol: (kernel.launches - before.get(kernel.symbol, 0)) / seconds
            for kernel in process.kernels
        }

    def _interval(self, process: Process) -> tuple[Process, float]:
        earlier = self._earlier.get(process.identity.id, process)
        return earlier, process.identity.seconds(max(0, process.state.ticks - earlier.state.ticks))

    def _point(self, process: Process) -> Point:
        earlier, seconds = self._interval(process)
        launches, deferred = (
            process.state.counters[name] - earlier.state.counters[name]
            for name in ("launches", "launches_deferred")
        )
        watts = [
            gpu.power_watts
            for gpu in self.latest.gpus
            if gpu.uuid in process.state.gpus and gpu.power_watts is not None
        ]
        return Point(
            launch_rate=(process.work - earlier.work) / seconds if seconds else None,
            # The two counters are not read at the same instant.
            deferred_share=min(1.0, deferred / launches) if launches else None,
            step_seconds=STEP_SECONDS(process),
            step_joules=STEP_JOULES(process),
            busy_share=BUSY_SHARE(process),
            power_watts=sum(watts) if watts else None,
            live_bytes=process.memory.live_bytes if process.memory else None,
        )

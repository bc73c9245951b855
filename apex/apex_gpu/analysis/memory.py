"""A process's device memory over time, its steady growth, and its last failed allocation."""

from itertools import pairwise
from statistics import median

from apex_gpu.model.snapshot import Gpu, Growth, Memory, MemoryPoint, OutOfMemory, Steps
from apex_gpu.ring.state import Identity, State

MOST_POINTS = 240
FIRST_INTERVAL = 0.2
# Growth is steady if the later half of the timeline rises alike in each of this many stretches.
STRETCHES, MOST_UNEVEN = 6, 3.0
LEAST_GROWTH_SECONDS, LEAST_GROWTH_BYTES = 2.5, 4 << 20
LEAST_GROWTH_STEPS = 2 * STRETCHES


class MemoryAnalysis:
    """It reads counters alone, so dropped records do not change it."""

    def __init__(self, identity: Identity) -> None:
        self._identity = identity
        self._timeline: list[MemoryPoint] = []
        self._interval = FIRST_INTERVAL
        self._counters: dict[str, int] = {}
        self._gpus: list[str] = []
        self._used_elsewhere = 0

    def add(self, state: State) -> None:
        self._counters, self._gpus = state.counters, state.gpus
        seconds = self._identity.seconds(state.ticks - self._identity.start_ticks)
        is_due = not self._timeline or seconds >= self._timeline[-1].seconds + self._interval
        if state.alive and is_due and self._count("peak_live_bytes"):
            self._timeline.append(self._point(seconds))
        if len(self._timeline) > MOST_POINTS:
            self._timeline = self._timeline[::2]
            self._interval = (seconds - self._timeline[0].seconds) / len(self._timeline)

    def add_reading(self, gpu: Gpu) -> None:
        """Notes what contexts, code and other processes take of its GPU."""
        if gpu.memory_used_bytes:
            own = self._count("live_bytes") + self._count("pool_held_bytes")
            self._used_elsewhere = max(0, gpu.memory_used_bytes - own)

    def snapshot(self, steps: Steps | None) -> Memory | None:
        """None before the first allocation, and for recordings made without these counters."""
        if not self._count("peak_live_bytes") and not self._count("oom_count"):
            return None
        return Memory(
            live_bytes=self._count("live_bytes"),
            peak_bytes=self._count("peak_live_bytes"),
            tensor_bytes=self._of_pytorch("tensor_bytes"),
            peak_tensor_bytes=self._of_pytorch("peak_tensor_bytes"),
            reserved_bytes=self._of_pytorch("tensor_reserved_bytes"),
            timeline=list(self._timeline),
            growth=self._growth(steps),
            out_of_memory=self._out_of_memory(),
        )

    def _count(self, name: str) -> int:
        return self._counters.get(name, 0)

    def _of_pytorch(self, name: str) -> int | None:
        return self._count(name) if self._count("peak_tensor_bytes") else None

    def _point(self, seconds: float) -> MemoryPoint:
        return MemoryPoint(
            seconds,
            self._count("live_bytes"),
            self._count("peak_live_bytes"),
            self._of_pytorch("tensor_bytes"),
            self._of_pytorch("peak_tensor_bytes"),
            self._of_pytorch("tensor_reserved_bytes"),
        )

    def _growth(self, steps: Steps | None) -> Growth | None:
        points = self._timeline[len(self._timeline) // 2 :]
        if len(points) < STRETCHES:
            return None
        times = [point.seconds for point in points]
        # Within one step, memory rises anyway.
        least = max(LEAST_GROWTH_SECONDS, LEAST_GROWTH_STEPS * steps.seconds if steps else 0)
        if times[-1] - times[0] < least:
            return None
        # PyTorch reserves in jumps, so its tensors show growth sooner and more evenly.
        peaks = [point.peak_tensor_bytes or point.peak_bytes for point in points]
        levels = [point.tensor_bytes or point.live_bytes for point in points]
        # The peak is free of a step's ups and downs, but an early spike can hide growth under it.
        for series in (peaks, levels):
            if rate := _steady_rate(times, series):
                return self._forecast(rate, max(series), times[-1], steps)
        return None

    def _forecast(self, rate: float, level: int, seconds: float, steps: Steps | None) -> Growth:
        left = step = None
        if self._count("device_bytes") and len(self._gpus) <= 1:
            left = max(0, self._count("device_bytes") - self._used_elsewhere - level) / rate
        if steps and steps.seconds and left is not None:
            end = self._identity.start_unix_ns / 1e9 + seconds + left
            step = steps.count + max(0, round((end - steps.last_unix_time) / steps.seconds))
        return Growth(rate, rate * steps.seconds if steps else None, left, step)

    def _out_of_memory(self) -> OutOfMemory | None:
        if not self._count("oom_count"):
            return None
        return OutOfMemory(
            count=self._count("oom_count"),
            seconds=self._identity.seconds(self._count("oom_ticks") - self._identity.start_ticks),
            requested_bytes=self._count("oom_requested_bytes"),
            free_bytes=self._count("oom_free_bytes"),
            live_bytes=self._count("oom_live_bytes"),
            tensor_bytes=self._of_pytorch("oom_tensor_bytes"),
            device_bytes=self._count("device_bytes") or None,
        )


def _steady_rate(times: list[float], series: list[int]) -> float | None:
    """Bytes a second, from the lowest point of each stretch."""
    bounds = [len(series) * each // STRETCHES for each in range(STRETCHES + 1)]
    floors = [min(range(*span), key=series.__getitem__) for span in pairwise(bounds)]
    rates = [(series[b] - series[a]) / (times[b] - times[a]) for a, b in pairwise(floors)]
    risen, typical = series[floors[-1]] - series[floors[0]], median(rates)
    is_even = all(typical / MOST_UNEVEN <= rate <= typical * MOST_UNEVEN for rate in rates)
    if risen < LEAST_GROWTH_BYTES or not is_even:
        return None
    return risen / (times[floors[-1]] - times[floors[0]])

"""Energy and utilisation over time, from NVML's readings."""

from collections import deque
from statistics import fmean
from typing import NamedTuple

from apex_gpu.model.snapshot import Energy, Gpu

KEPT_READINGS = 64
# NVML's counter moves ten times a second, so shorter spans give poor figures.
SHORTEST_SECONDS, SHORTEST_POWER_SECONDS = 0.3, 0.9


class Reading(NamedTuple):
    unix_time: float
    joules: float | None
    utilization: float | None


class _Stretch(NamedTuple):
    """A time in which a device was read without a break."""

    start: float
    end: float
    joules: float
    last_counter: float


class _Device:
    def __init__(self) -> None:
        self.recent: deque[Reading] = deque(maxlen=KEPT_READINGS)
        self._earlier: list[_Stretch] = []
        self._current: _Stretch | None = None

    def add(self, unix_time: float, gpu: Gpu) -> None:
        joules = None
        if (counter := gpu.energy_joules) is not None:
            if self._current is None:
                self.recent.clear()
            before = self._current or _Stretch(unix_time, unix_time, 0.0, counter)
            # The counter starts again when the driver is reloaded.
            joules = before.joules + max(0.0, counter - before.last_counter)
            self._current = _Stretch(before.start, unix_time, joules, counter)
        self.recent.append(Reading(unix_time, joules, gpu.utilization))

    def pause(self) -> None:
        if self._current:
            self._earlier.append(self._current)
        self._current = None

    def totals(self) -> tuple[float, float]:
        """Joules and seconds. Where stretches overlap, that time counts once."""
        joules, seconds, reached = 0.0, 0.0, None
        for each in sorted(filter(None, [*self._earlier, self._current])):
            if reached is None or each.start >= reached.end:
                joules += each.joules
                seconds += each.end - each.start
            elif each.end > reached.end:
                joules += max(0.0, each.last_counter - reached.last_counter)
                seconds += each.end - reached.end
            else:
                continue
            reached = each
        return joules, seconds

    def between(self, start: float, end: float) -> list[Reading]:
        return [each for each in self.recent if start <= each.unix_time <= end]

    def watts(self, start: float, end: float) -> float | None:
        known = [
            (time, joules) for time, joules, _ in self.between(start, end) if joules is not None
        ]
        if not known or known[-1][0] - known[0][0] < SHORTEST_POWER_SECONDS:
            return None
        return (known[-1][1] - known[0][1]) / (known[-1][0] - known[0][0])


class StepSpan(NamedTuple):
    """When a process was stepping steadily, and how long a step took."""

    start: float
    end: float
    step_seconds: float


class Meter:
    """The readings of some GPUs while a process, or a job, was using them."""

    def __init__(self) -> None:
        self._devices: dict[str, _Device] = {}
        self._is_shared = False

    def add(self, unix_time: float, gpu: Gpu, is_shared: bool) -> None:
        self._devices.setdefault(gpu.uuid, _Device()).add(unix_time, gpu)
        self._is_shared |= is_shared

    def pause(self) -> None:
        """The next readings are of another run, which may be earlier, later or at the same time."""
        for device in self._devices.values():
            device.pause()

    def utilization(self, start: float, end: float) -> float | None:
        readings = (
            each for device in self._devices.values() for each in device.between(start, end)
        )
        shares = [each.utilization for each in readings if each.utilization is not None]
        return fmean(shares) if shares and not self._is_shared else None

    def energy(self, span: StepSpan | None) -> Energy | None:
        devices = self._devices.values()
        totals = [device.totals() for device in devices]
        seconds = max((seconds for _, seconds in totals), default=0.0)
        if seconds < SHORTEST_SECONDS:
            return None
        per_step = None
        if span:
            watts = [device.watts(span.start, span.end) for device in devices]
            if None not in watts:
                per_step = sum(filter(None, watts)) * span.step_seconds
        return Energy(sum(joules for joules, _ in totals), seconds, per_step, self._is_shared)

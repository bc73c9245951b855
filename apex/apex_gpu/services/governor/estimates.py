"""What each rung does to one workload, how noisy that is, and whether it still holds."""

import math
from dataclasses import dataclass

from apex_gpu.services.governor.windows import Span

# Assumed until enough windows say otherwise, and worth this many of them.
ASSUMED_NOISE, ASSUMED_WINDOWS = 0.02, 3
OUTLIER_DEVIATIONS, LEAST_OUTLIER = 5.0, 0.08
# A cumulative sum test: it ignores `SLACK` deviations a window and fires at `ALARM`.
SLACK, ALARM, LEAST_DEVIATION = 1.0, 10.0, 0.007


@dataclass
class Mean:
    count: int = 0
    value: float = 0.0


class Quantity:
    """One mean for each rung, and a relative noise that they share."""

    def __init__(self, rungs: int) -> None:
        self.means = [Mean() for _ in range(rungs)]
        self.noise = ASSUMED_NOISE
        self._squares, self._degrees = ASSUMED_WINDOWS * ASSUMED_NOISE**2, ASSUMED_WINDOWS
        self._rise = self._fall = 0.0

    @property
    def has_shifted(self) -> bool:
        return max(self._rise, self._fall) > ALARM

    def error(self, rung: int) -> float:
        """The relative standard error of a rung's mean."""
        return self.noise / math.sqrt(self.means[rung].count)

    def ratio(self, rung: int) -> float:
        return self.means[rung].value / self.means[0].value

    def is_outlier(self, rung: int, value: float) -> bool:
        return abs(self._surprise(rung, value)) > max(
            OUTLIER_DEVIATIONS * self.noise, LEAST_OUTLIER
        )

    def add(self, rung: int, value: float) -> None:
        mean = self.means[rung]
        if mean.count:
            surprise = self._surprise(rung, value)
            deviations = surprise / max(self.noise, LEAST_DEVIATION)
            deviations = min(max(deviations, -OUTLIER_DEVIATIONS), OUTLIER_DEVIATIONS)
            self._rise = max(0.0, self._rise + deviations - SLACK)
            self._fall = max(0.0, self._fall - deviations - SLACK)
            self._squares += surprise**2
            self._degrees += 1
            self.noise = math.sqrt(self._squares / self._degrees)
        mean.count += 1
        mean.value += (value - mean.value) / mean.count

    def _surprise(self, rung: int, value: float) -> float:
        """Scaled so that its spread is the noise, however few windows the mean has."""
        mean = self.means[rung]
        return math.log(value / mean.value) / math.sqrt(1 + 1 / mean.count) if mean.count else 0.0


class Estimates:
    """Rungs are tried in order, so those from `tried` on are unknown."""

    def __init__(self, rungs: int) -> None:
        self.rungs, self.tried = rungs, 0
        self.seconds, self.joules = Quantity(rungs), Quantity(rungs)  # of one step

    @property
    def has_shifted(self) -> bool:
        return self.seconds.has_shifted or self.joules.has_shifted

    def windows(self, rung: int) -> int:
        return self.seconds.means[rung].count

    def slowdown(self, rung: int) -> float:
        return self.seconds.ratio(rung) - 1

    def is_outlier(self, rung: int, span: Span) -> bool:
        return self.seconds.is_outlier(rung, span.step_seconds)

    def add(self, rung: int, span: Span) -> None:
        self.seconds.add(rung, span.step_seconds)
        self.joules.add(rung, span.step_joules)
        self.tried = max(self.tried, rung + 1)

    def expected(self, rung: int, seconds: float) -> Span:
        """What that time on a tried rung usually brings."""
        step_seconds = self.seconds.means[rung].value
        return Span(seconds / step_seconds, seconds, self.joules.means[rung].value / step_seconds)

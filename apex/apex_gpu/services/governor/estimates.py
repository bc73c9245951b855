"""What each level does to one workload, how noisy that is, and whether it still holds."""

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
    """One mean for each level, and a relative noise that they share."""

    def __init__(self, levels: int) -> None:
        self.means = [Mean() for _ in range(levels)]
        self.noise = ASSUMED_NOISE
        self._squares, self._degrees = ASSUMED_WINDOWS * ASSUMED_NOISE**2, ASSUMED_WINDOWS
        self._rise = self._fall = 0.0

    @property
    def has_shifted(self) -> bool:
        return max(self._rise, self._fall) > ALARM

    def error(self, level: int) -> float:
        """The relative standard error of a level's mean."""
        return self.noise / math.sqrt(self.means[level].count)

    def ratio(self, level: int) -> float:
        return self.means[level].value / self.means[0].value

    def is_outlier(self, level: int, value: float) -> bool:
        return abs(self._surprise(level, value)) > max(
            OUTLIER_DEVIATIONS * self.noise, LEAST_OUTLIER
        )

    def add(self, level: int, value: float) -> None:
        mean = self.means[level]
        if mean.count:
            surprise = self._surprise(level, value)
            deviations = surprise / max(self.noise, LEAST_DEVIATION)
            deviations = min(max(deviations, -OUTLIER_DEVIATIONS), OUTLIER_DEVIATIONS)
            self._rise = max(0.0, self._rise + deviations - SLACK)
            self._fall = max(0.0, self._fall - deviations - SLACK)
            self._squares += surprise**2
            self._degrees += 1
            self.noise = math.sqrt(self._squares / self._degrees)
        mean.count += 1
        mean.value += (value - mean.value) / mean.count

    def _surprise(self, level: int, value: float) -> float:
        """Scaled so that its spread is the noise, however few windows the mean has."""
        mean = self.means[level]
        return math.log(value / mean.value) / math.sqrt(1 + 1 / mean.count) if mean.count else 0.0


class Estimates:
    """Levels are tried in order, so those from `tried` on are unknown."""

    def __init__(self, levels: int) -> None:
        self.levels, self.tried = levels, 0
        self.seconds, self.joules = Quantity(levels), Quantity(levels)  # of one step

    @property
    def has_shifted(self) -> bool:
        return self.seconds.has_shifted or self.joules.has_shifted

    def windows(self, level: int) -> int:
        return self.seconds.means[level].count

    def slowdown(self, level: int) -> float:
        return self.seconds.ratio(level) - 1

    def is_outlier(self, level: int, span: Span) -> bool:
        return self.seconds.is_outlier(level, span.step_seconds)

    def add(self, level: int, span: Span) -> None:
        self.seconds.add(level, span.step_seconds)
        self.joules.add(level, span.step_joules)
        self.tried = max(self.tried, level + 1)

    def expected(self, level: int, seconds: float) -> Span:
        """What that time on a tried level usually brings."""
        step_seconds = self.seconds.means[level].value
        return Span(seconds / step_seconds, seconds, self.joules.means[level].value / step_seconds)

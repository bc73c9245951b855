"""Confidence intervals for means of few samples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Interval:
    mean: float
    low: float
    high: float

    @property
    def margin(self) -> float:
        return (self.high - self.low) / 2


def mean_interval(samples: Sequence[float]) -> Interval | None:
    """Student's 95% interval, or None for fewer than two samples."""
    if len(samples) < 2:
        return None
    mean = fmean(samples)
    margin = student_t(len(samples) - 1) * stdev(samples) / math.sqrt(len(samples))
    return Interval(mean, mean - margin, mean + margin)


def student_t(degrees: int) -> float:
    """The two-sided critical value. SciPy would be a large dependency for this one number."""
    # With t = sqrt(degrees) * tan(angle), the density is proportional to cos(angle)^(degrees - 1).
    scale = 2 * math.exp(math.lgamma((degrees + 1) / 2) - math.lgamma(degrees / 2))
    width = 1e-4 / math.sqrt(degrees)
    angle, area = 0.0, 0.0
    while area < CONFIDENCE * math.sqrt(math.pi) / scale:
        area += width * math.cos(angle + width / 2) ** (degrees - 1)
        angle += width
    return math.sqrt(degrees) * math.tan(angle)

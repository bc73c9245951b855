"""Time and energy spent, against what the baseline windows say the same steps would have cost."""

import math
from dataclasses import dataclass

from apex_gpu.services.governor.estimates import Quantity
from apex_gpu.support.intervals import Interval

DEVIATIONS_95 = 1.96


@dataclass(frozen=True)
class Total:
    spent: float = 0.0
    baseline: float = 0.0
    variance: float = 0.0  # of `baseline`

    @classmethod
    def of(cls, spent: float, steps: float, quantity: Quantity) -> "Total":
        if not steps:
            return cls()
        baseline = steps * quantity.means[0].value
        return cls(spent, baseline, (baseline * quantity.error(0)) ** 2)

    def __add__(self, other: "Total") -> "Total":
        return Total(
            self.spent + other.spent, self.baseline + other.baseline, self.variance + other.variance
        )

    def excess(self, sign: int = 1) -> Interval | None:
        """The share by which more was spent; with a `sign` of -1, less."""
        if not self.baseline:
            return None
        ratio = self.spent / self.baseline
        mean = sign * (ratio - 1)
        margin = DEVIATIONS_95 * ratio * math.sqrt(self.variance) / self.baseline
        return Interval(mean, mean - margin, mean + margin)

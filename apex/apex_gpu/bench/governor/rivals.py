"""Two usual ways to choose a setting. Each measures for a while, then keeps to its choice."""

import math
from collections.abc import Callable, Generator

from apex_gpu.services.governor.windows import Sample, Span, Windows

# 40 steps of the replayed job, which is Zeus's default.
MEASURING_SECONDS = 10.0
GOLDEN = (math.sqrt(5) - 1) / 2

# Yields each level to measure, and finds the result in the dictionary that it was given.
Search = Callable[[int, float, dict[int, Span]], Generator[int, None, None]]


def _cost(level: int, budget: float, measured: dict[int, Span]) -> tuple[float, float]:
    """Energy, but any level within the budget comes before any outside it."""
    slowdown = measured[level].step_seconds / measured[0].step_seconds - 1
    return max(0.0, slowdown - budget), measured[level].step_joules


def full_sweep(levels: int, budget: float, measured: dict[int, Span]) -> Generator[int, None, None]:
    yield from range(1, levels)


def golden_section(
    levels: int, budget: float, measured: dict[int, Span]
) -> Generator[int, None, None]:
    low, high = 0, levels - 1
    while high - low > 2:
        reach = max(round(GOLDEN * (high - low)), (high - low) // 2 + 1)
        upper, lower = high - reach, low + reach
        yield from (level for level in (upper, lower) if level not in measured)
        if _cost(upper, budget, measured) < _cost(lower, budget, measured):
            high = lower
        else:
            low = upper
    yield from (level for level in range(low, high + 1) if level not in measured)


class SearchOnce:
    def __init__(self, search: Search, levels: int, budget: float) -> None:
        self.level, self._budget = 0, budget
        self._measured: dict[int, Span] = {}
        self._search = search(levels, budget, self._measured)
        self._windows: Windows | None = Windows(MEASURING_SECONDS)

    @property
    def due(self) -> float:
        return self._windows.due if self._windows else math.inf

    def observe(self, sample: Sample) -> None:
        if not self._windows or not (window := self._windows.add(sample)):
            return
        self._measured[self.level] = window.settled
        self._windows.unsettle()
        level = next(self._search, None)
        if level is None:
            level = min(self._measured, key=lambda each: _cost(each, self._budget, self._measured))
            self._windows = None
        self.level = level

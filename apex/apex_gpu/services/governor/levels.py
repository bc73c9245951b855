"""The settings that the controller chooses among. Level 0 is the GPU as it was found."""

from collections.abc import Iterable
from typing import TypeVar

# Closer settings differ by less than a window can measure.
LEAST_GAP = 0.03

Setting = TypeVar("Setting", int, float)


def spaced_levels(settings: Iterable[Setting]) -> list[Setting]:
    """From the highest down, each at least 3% of the highest below the one before."""
    top, *lower = sorted(settings, reverse=True)
    levels = [top]
    for setting in lower:
        if levels[-1] - setting >= LEAST_GAP * top:
            levels.append(setting)
    return levels

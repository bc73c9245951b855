"""The settings that the controller chooses among. Rung 0 is the GPU as it was found."""

from collections.abc import Iterable
from typing import TypeVar

# Closer settings differ by less than a window can measure.
LEAST_GAP = 0.03

Setting = TypeVar("Setting", int, float)


def thin(settings: Iterable[Setting]) -> list[Setting]:
    """From the highest down, each at least 3% of the highest below the one before."""
    top, *lower = sorted(settings, reverse=True)
    rungs = [top]
    for setting in lower:
        if rungs[-1] - setting >= LEAST_GAP * top:
            rungs.append(setting)
    return rungs

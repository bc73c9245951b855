"""The order in which contenders are measured."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")


def in_turns(contenders: Sequence[Item], rounds: Iterable[int]) -> Iterator[Item]:
    """Each once a round. They take turns to go first, so that drift falls on all alike."""
    for number in rounds:
        for place in range(len(contenders)):
            yield contenders[(number + place) % len(contenders)]

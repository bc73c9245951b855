"""Compares what two runs of a call launched."""

import enum
import itertools
from typing import NamedTuple

from .errors import Refused

UNINITIALIZED = 0xA5
LARGEST_NUMBER = 8  # bytes
LOWEST_ADDRESS = 1 << 22


class Kind(enum.IntEnum):
    KERNEL = 1
    COPY = 2
    FILL = 3
    OTHER = 4


class Launch(NamedTuple):
    kind: Kind
    name: str
    stream: int
    # The kernel with its grid, block and attributes, or the size of a copy or fill.
    shape: bytes
    arguments: tuple[bytes, ...]


def check_capturable(launches: list[Launch]) -> None:
    for launch in launches:
        if launch.kind is Kind.OTHER:
            raise Refused(f"it calls {launch.name}")
        if launch.stream != launches[0].stream:
            raise Refused(f"{launch.name} runs on another stream")


def same_argument(eager: bytes, captured: bytes) -> bool:
    """Only numbers are compared. PyTorch's structures hold addresses and unset padding."""
    if eager == captured or len(eager) != len(captured):
        return eager == captured
    are_small = max(int.from_bytes(each, "little") for each in (eager, captured)) < LOWEST_ADDRESS
    is_number = len(eager) == 4 or (len(eager) == 8 and are_small)
    return not is_number or UNINITIALIZED in captured


def check_same(eager: list[Launch], captured: list[Launch]) -> None:
    for ran, held in itertools.zip_longest(eager, captured):
        if not ran or not held or (ran.kind, ran.shape) != (held.kind, held.shape):
            names = [each.name if each else "nothing" for each in (ran, held)]
            raise Refused("eager launches {} where the graph has {}".format(*names))
        if not all(map(same_argument, ran.arguments, held.arguments)):
            raise Refused(f"eager gives {ran.name} other arguments than the graph")

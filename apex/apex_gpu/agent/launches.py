"""Compares what two runs of a call launched."""

import enum
import itertools
import re
from typing import NamedTuple

from .errors import Mismatch, Refused

SEED_FILL = re.compile("FillFunctorI[lm]E")  # of 64-bit integers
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


def is_event(launch: Launch) -> bool:
    """cuDNN forks streams of its own with these. A capture follows them."""
    return launch.name.startswith(("cuEventRecord", "cuStreamWaitEvent"))


def is_seed_fill(launch: Launch) -> bool:
    """Attention keeps its seed on the GPU only when captured, and deterministic mode fills that."""
    return bool(SEED_FILL.search(launch.name)) and int.from_bytes(launch.arguments[0], "little") < 3


def check_capturable(launches: list[Launch]) -> None:
    streams = {launch.stream for launch in launches[:1]}
    for launch in launches:
        if is_event(launch):
            streams.add(launch.stream)
        elif launch.kind is Kind.OTHER:
            raise Refused(f"it calls {launch.name}")
        elif launch.stream not in streams:
            raise Refused(f"{launch.name} runs on another stream")


def same_argument(eager: bytes, captured: bytes) -> bool:
    """Only numbers are compared. PyTorch's structures hold addresses and unset padding."""
    if eager == captured or len(eager) != len(captured):
        return eager == captured
    are_small = max(int.from_bytes(each, "little") for each in (eager, captured)) < LOWEST_ADDRESS
    is_number = len(eager) == 4 or (len(eager) == 8 and are_small)
    return not is_number or UNINITIALIZED in captured


def check_same(eager: list[Launch], captured: list[Launch]) -> None:
    work = (
        [x for x in each if not is_event(x) and not is_seed_fill(x)] for each in (eager, captured)
    )
    for ran, held in itertools.zip_longest(*work):
        if not ran or not held or (ran.kind, ran.shape) != (held.kind, held.shape):
            names = [each.name if each else "nothing" for each in (ran, held)]
            raise Mismatch("eager launches {} where the graph has {}".format(*names))
        if not all(map(same_argument, ran.arguments, held.arguments)):
            raise Mismatch(f"eager gives {ran.name} other arguments than the graph")

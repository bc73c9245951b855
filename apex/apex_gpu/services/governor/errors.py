"""What the governor needs of whoever changes settings. A dry run has nobody."""

from collections.abc import Callable, Sequence
from typing import Protocol

from apex_gpu.services.governor.card import Card
from apex_gpu.services.governor.knobs import Knob

NEEDS_ROOT = (
    "changing a GPU's settings needs root: run `sudo apex govern --max-slowdown PERCENT` "
    "beside the job"
)


class Taken(Exception):
    """Another governor has one of the GPUs."""


class Unsupported(Exception):
    """The GPU lacks this knob. Nothing was changed."""


class Failure(Exception):
    """Governing cannot go on. The message says why."""


class Hands(Protocol):
    def move(self, knob: Knob, level: int) -> None: ...

    def keep_alive(self) -> None: ...

    def release(self) -> None: ...


Claim = Callable[[Sequence[Card]], Hands]

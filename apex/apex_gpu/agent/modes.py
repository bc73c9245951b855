"""PyTorch's global settings, which select the kernels that a call launches."""

import contextlib
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from . import private

Values = tuple[Any, ...]


def autocast_depth() -> int:
    torch.autocast_increment_nesting()
    return int(torch.autocast_decrement_nesting())


class AutocastRegion:
    """The time for which autocast keeps each weight's cast, and uses it again."""

    def __init__(self) -> None:
        self.start = private.next_sequence_number()
        self.end = math.inf
        # By the id of the weight: the one cast that stands for those of several calls.
        self.merged_casts: dict[int, Any] = {}

    def made(self, sequence_number: int) -> bool:
        return self.start <= sequence_number < self.end


class Modes:
    def __init__(self, device_type: str) -> None:
        self.autocast_is_on = partial(torch.is_autocast_enabled, device_type)
        self.autocast_dtype = partial(torch.get_autocast_dtype, device_type)
        settings = [
            *private.KERNEL_SETTINGS,
            (self.autocast_is_on, partial(torch.set_autocast_enabled, device_type)),
            (self.autocast_dtype, partial(torch.set_autocast_dtype, device_type)),
            (torch.is_autocast_cache_enabled, torch.set_autocast_cache_enabled),
        ]
        self.readers, self.writers = zip(*settings, strict=True)
        self.region = AutocastRegion()
        self.clear_casts = torch.clear_autocast_cache

    def watch_autocast(self) -> None:
        def clear_autocast_cache() -> None:
            self.clear_casts()
            self.region.end = private.next_sequence_number()
            self.region = AutocastRegion()

        torch.clear_autocast_cache = clear_autocast_cache

    def read(self) -> Values:
        values = [read() for read in self.readers]
        return tuple([tuple(each) if type(each) is list else each for each in values])

    def write(self, values: Values) -> None:
        for write, now, wanted in zip(self.writers, self.read(), values, strict=True):
            if now != wanted:
                write(wanted)

    @contextlib.contextmanager
    def applied(self, values: Values) -> Iterator[None]:
        """Also undoes what the body changes, and its casts unless autocast is keeping them."""
        before, depth = self.read(), autocast_depth()
        try:
            with torch.set_grad_enabled(torch.is_grad_enabled()):
                self.write(values)
                yield
        finally:
            self.write(before)
            while autocast_depth() > depth:
                torch.autocast_decrement_nesting()
            if not depth:
                self.clear_casts()

    def region_keeping_casts(self) -> AutocastRegion | None:
        return self.region if self.autocast_is_on() and torch.is_autocast_cache_enabled() else None

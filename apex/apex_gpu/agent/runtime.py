"""What every trace and graph of the process shares."""

import contextlib
import gc
import math
import sys
import time
import warnings
import weakref
from collections.abc import Iterator
from typing import Any
from unittest import mock

from .memory import Memory
from .modes import Modes
from .payoff import Budget
from .shim import Shim

IGNORE_ALL = ("ignore", None, Warning, None, 0)


class Runtime:
    def __init__(self, shim: Shim, device: Any, always: bool) -> None:
        self.shim = shim
        self.device = device
        # For tests: replay from the third call, whether or not it pays.
        self.always = always
        self.budget = Budget()
        self.modes = Modes(device.type)
        self.memory = Memory(shim, device)
        # What a backward pass may reach.
        self.replayed_calls = weakref.WeakSet[Any]()
        self.observations = weakref.WeakSet[Any]()

    def seconds_left(self) -> float:
        return math.inf if self.always else self.budget.seconds_left()

    @contextlib.contextmanager
    def own_work(self) -> Iterator[None]:
        """Work that the program did not ask for: timed, silent, and not counted as its own."""
        start, collects, finder = time.perf_counter(), gc.isenabled(), sys.getprofile()
        gc.disable()
        if finder:
            sys.setprofile(None)
        try:
            # Not catch_warnings(), after which Python shows each earlier warning once more.
            with mock.patch.object(warnings, "filters", [IGNORE_ALL]), self.shim.own_work():
                yield
        finally:
            if collects:
                gc.enable()
            self.budget.spent += time.perf_counter() - start
            if finder:
                sys.setprofile(finder)

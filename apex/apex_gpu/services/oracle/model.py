"""The online model: a suffix model of one process's allocations and frees."""

import numpy as np

from apex_gpu.services.oracle.ahead import learn_ahead_rules
from apex_gpu.services.oracle.costs import PRICE
from apex_gpu.services.oracle.keep import learn_keep_rules
from apex_gpu.services.oracle.plan import Array, make_plan
from apex_gpu.services.oracle.window import Window

LEAST_FREES = 8
# Learning takes time in proportion to the window, so the pause after it is in proportion too.
PAUSE_SECONDS_PER_EVENT = 20e-6


class SuffixModel:
    def __init__(self) -> None:
        self._window = Window()
        self._next_training = -np.inf
        self._has_news = False

    def add(self, calls: Array) -> None:
        """Takes window.CALL rows, in order."""
        if len(calls):
            self._window.add(calls)
            self._has_news |= bool(calls["bytes"].any())

    def new_plan(self, now: float) -> Array | None:
        """None while the last plan should stand."""
        window = self._window
        if not self._has_news or now < self._next_training:
            return None
        self._has_news = False
        if np.count_nonzero(window.bytes < 0) < LEAST_FREES:
            return None
        self._next_training = now + PAUSE_SECONDS_PER_EVENT * len(window)
        keep, is_served = learn_keep_rules(window, PRICE)
        return make_plan(keep, learn_ahead_rules(window, is_served, PRICE))

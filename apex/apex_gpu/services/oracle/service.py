"""Keeps one live process's plan up to date."""

import math
import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from apex_gpu._reader import lib
from apex_gpu.ring.layout import POOLED, Kind, Records
from apex_gpu.ring.segment import Segment
from apex_gpu.services.oracle.calls import as_calls, is_named
from apex_gpu.services.oracle.model import SuffixModel
from apex_gpu.services.oracle.plan import PLAN
from apex_gpu.services.oracle.sharing import Sharing

HEARTBEAT_SECONDS = 0.25
# A process that has freed nothing for this long holds nothing, so NVML is left alone.
QUIET_SECONDS = 10.0
RULES_OFFSET = PLAN.fields["has_keep_rules"][1]  # type: ignore[index]


class Oracle:
    """`ask` says who else is on a GPU. Raises SegmentError, as its segment does."""

    def __init__(self, segment: Segment, ask: Callable[[str], Sharing]) -> None:
        self._segment, self._ask = segment, ask
        self._model = SuffixModel()
        self._last_free = self._last_heartbeat = -np.inf
        self._answers: dict[str, Sharing] = {}

    @property
    def longest_sleep(self) -> float:
        """How long it can go without a call of follow(), if there are no records."""
        is_active = time.monotonic() - self._last_free < QUIET_SECONDS
        return HEARTBEAT_SECONDS if is_active else math.inf

    def follow(self, records: Records) -> None:
        """Call this at every poll, with what the ring held."""
        now, who = time.monotonic(), self._segment.identity
        is_wanted = (records["flags"] & POOLED) != 0
        if (records["kind"][is_wanted] == Kind.FREE.value).any():
            self._last_free = now
        is_active = now - self._last_free < QUIET_SECONDS
        if is_active and len(syncs := np.flatnonzero(records["kind"] == Kind.SYNC.value)):
            is_wanted[syncs] = is_named(records[syncs], self._segment.names, "cuCtxSynchronize")
        if is_wanted.any():
            self._model.add(as_calls(records[is_wanted], who.start_ticks, who.ticks_per_second))
        if not is_active:
            return
        # A file that is gone or cannot be written is still worth reading.
        with suppress(OSError):
            if (plan := self._model.new_plan(now)) is not None:
                self._segment.write_plan(RULES_OFFSET, plan.tobytes()[RULES_OFFSET:])
            if now - self._last_heartbeat >= HEARTBEAT_SECONDS:
                self._last_heartbeat = now
                self._beat()

    def _beat(self) -> None:
        plan = np.zeros((), PLAN)
        for index, uuid in self._segment.pool_gpus().items():
            before, answer = self._answers.get(uuid), self._ask(uuid)
            self._answers[uuid] = answer
            # NVML's figures are not of one instant, so a busy allocator can make one doubtful.
            is_glitch = answer == Sharing.UNKNOWN and before is not None
            plan["sharing"][index] = before if is_glitch else answer
        plan["heartbeat"] = lib.apex_ticks()
        self._segment.write_plan(0, plan.tobytes()[:RULES_OFFSET])

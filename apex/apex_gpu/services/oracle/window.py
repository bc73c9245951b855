"""A process's latest allocations and frees, with the contexts that the shim saw them in."""

import numpy as np

from apex_gpu._reader import ffi, lib
from apex_gpu.services.oracle.plan import Array

# `bytes` is positive for an allocation, negative for a free and 0 for a context synchronize.
# Both `time` and `wait`, which is how long the call waited for the GPU, are in seconds.
CALL = np.dtype([("bytes", np.int64), ("time", np.float64), ("wait", np.float64)])
CAPACITY = 16_384
CONTEXTS: int = lib.APEX_POOL_CONTEXTS


class Window:
    """Its arrays have a row for each event, which is an allocation or a free."""

    def __init__(self, capacity: int = CAPACITY) -> None:
        self._kept = slice(-capacity, None)
        self._history = ffi.new("struct apex_pool_history *")
        self.bytes: Array = np.empty(0, np.int64)
        self.times: Array = np.empty(0)
        self.waits: Array = np.empty(0)  # the longest between this event and the next
        self.keys: Array = np.empty((0, CONTEXTS), np.uint32)

    def __len__(self) -> int:
        return len(self.bytes)

    def add(self, calls: Array) -> None:
        is_event = calls["bytes"] != 0
        events = calls["bytes"][is_event]
        keys = np.empty((len(events), CONTEXTS), np.uint32)
        lib.apex_pool_describe(
            self._history,
            ffi.from_buffer("int64_t[]", events),
            len(events),
            ffi.from_buffer("uint32_t[]", keys),
        )
        event_before = len(self) - 1 + is_event.cumsum() - is_event
        waits = np.concatenate([self.waits, np.zeros(len(events))])
        waited = (calls["wait"] > 0) & (event_before >= 0)
        np.maximum.at(waits, event_before[waited], calls["wait"][waited])
        # A free counts once its wait is over.
        times = np.concatenate([self.times, (calls["time"] + calls["wait"])[is_event]])
        self.bytes = np.concatenate([self.bytes, events])[self._kept]
        self.keys = np.concatenate([self.keys, keys])[self._kept]
        self.times, self.waits = np.maximum.accumulate(times[self._kept]), waits[self._kept]


def next_uses(events: Array) -> Array:
    """For each free, the allocation that would take its block from a cache without limit.

    The newest block of a size goes first. Everything else gets len(events).
    """
    is_free = events < 0
    order = np.argsort(np.abs(events), kind="stable")
    held = np.where(is_free[order], 1, -1).cumsum() + ~is_free[order]
    order = order[np.argsort(held, kind="stable")]
    held = np.sort(held)
    earlier, later = order[:-1], order[1:]
    is_pair = is_free[earlier] & (events[later] == -events[earlier]) & (held[:-1] == held[1:])
    uses = np.full(len(events), len(events))
    uses[earlier[is_pair]] = later[is_pair]
    return uses

"""Picks from a process's records the calls that its pool takes part in."""

import numpy as np

from apex_gpu.ring.layout import Kind, Records
from apex_gpu.services.oracle.plan import Array
from apex_gpu.services.oracle.window import CALL

LARGEST_SIZE = 2**48


def is_named(records: Records, names: list[str], prefix: str) -> Array:
    matches = np.array([*(name.startswith(prefix) for name in names), False])
    return np.asarray(matches[np.minimum(records["subject"], len(names))])


def as_calls(records: Records, start_ticks: int, ticks_per_second: int) -> Array:
    """Takes allocations, frees and context synchronizes. A call's whole time counts as a wait."""
    kind = records["kind"]
    sign = (kind == Kind.ALLOC.value).astype(np.int64) - (kind == Kind.FREE.value)
    calls = np.empty(len(records), CALL)
    calls["bytes"] = sign * np.minimum(records["amount"], LARGEST_SIZE).astype(np.int64)
    calls["time"] = (records["time"] - np.uint64(start_ticks)).view(np.int64) / ticks_per_second
    calls["wait"] = np.where(sign > 0, 0, records["duration"] / ticks_per_second)
    return calls

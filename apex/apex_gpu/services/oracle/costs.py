"""What a miss costs, and how much memory is worth holding to avoid one."""

import numpy as np

from apex_gpu.services.oracle.plan import Array

# A rough fit to an H100: a call's own time, and its time for each byte.
CALL_SECONDS = 50e-6
ALLOCATION_BYTE_SECONDS, FREE_BYTE_SECONDS = 150e-6 / 2**30, 300e-6 / 2**30
# The driver usually cuts a small block from a chunk that it already has.
SMALL_BYTES, SMALL_CALL_SECONDS = 2**20, 4e-6
IDLE_SECONDS = 1.0  # the pool holds no block for longer
# Saving the program a millisecond is worth holding this many bytes for a millisecond.
PRICE = 12.0 * 2**30


def allocation_seconds(sizes: Array) -> Array:
    return np.asarray(CALL_SECONDS + sizes * ALLOCATION_BYTE_SECONDS)


def free_seconds(sizes: Array) -> Array:
    return np.asarray(CALL_SECONDS + sizes * FREE_BYTE_SECONDS)


def miss_seconds(sizes: Array) -> Array:
    return np.asarray(allocation_seconds(sizes) + free_seconds(sizes))


def driver_seconds(allocated: Array, freed: Array) -> float:
    """The likely time of real calls. The functions above allow for a new chunk each time."""
    seconds = np.concatenate([allocation_seconds(allocated), free_seconds(freed)])
    is_small = np.concatenate([allocated, freed]) <= SMALL_BYTES
    return float(np.where(is_small, SMALL_CALL_SECONDS, seconds).sum())

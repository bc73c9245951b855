"""What a miss costs, and how much memory is worth holding to avoid one."""

import numpy as np

from apex_gpu.oracle.plan import Array

# A rough fit to an H100: a call's own time, and its time for each byte.
CALL_SECONDS = 35e-6
ALLOCATION_BYTE_SECONDS, FREE_BYTE_SECONDS = 50e-6 / 2**30, 300e-6 / 2**30
# Saving the program a millisecond is worth holding this many bytes for a millisecond.
PRICE = 32.0 * 2**30


def allocation_seconds(sizes: Array) -> Array:
    return np.asarray(CALL_SECONDS + sizes * ALLOCATION_BYTE_SECONDS)


def free_seconds(sizes: Array) -> Array:
    return np.asarray(CALL_SECONDS + sizes * FREE_BYTE_SECONDS)


def miss_seconds(sizes: Array) -> Array:
    return np.asarray(allocation_seconds(sizes) + free_seconds(sizes))

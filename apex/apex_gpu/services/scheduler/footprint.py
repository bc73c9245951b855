"""A kernel's analysis, in the form that the shim applies to each launch."""

import numpy as np

from apex_gpu._reader import lib
from apex_gpu.services.scheduler.access import Access, Barrier, Result
from apex_gpu.services.scheduler.mailbox import structure

FOOTPRINT, WORD = structure("apex_footprint"), structure("apex_footprint_word")
MOST_BASES = 8 * FOOTPRINT["bases"].itemsize


def within_limits(result: Result) -> Result:
    if isinstance(result, Access) and len(result.bases) > MOST_BASES:
        return Barrier(f"it forms addresses in more than {MOST_BASES} ways")
    return result


def encode(result: Result) -> bytes:
    if isinstance(result, Barrier):
        return np.array((0, 0, 1), FOOTPRINT).tobytes()
    bits = [(1 << place, base) for place, base in enumerate(result.bases)]
    head = (sum(bit for bit, _ in bits), sum(bit for bit, base in bits if base.may_be_null), 0)
    words = [
        (
            sum(bit for bit, base in bits if offset in base.offsets),
            offset,
            lib.APEX_READS * (offset in result.reads) | lib.APEX_WRITES * (offset in result.writes),
            offset in result.integers,
            offset in result.addends,
        )
        for offset in sorted({*result.reads, *result.writes})
    ]
    return np.array(head, FOOTPRINT).tobytes() + np.array(words, WORD).tobytes()

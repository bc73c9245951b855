"""numpy's view of layout.h, derived from the compiled structures."""

from enum import IntEnum
from typing import Any

import numpy as np
import numpy.typing as npt

from apex_gpu._reader import ffi, lib

Records = npt.NDArray[np.void]


def dtype_of(ctype: Any) -> np.dtype[Any]:
    if ctype.kind == "struct":
        return np.dtype(
            {
                "names": [name for name, _ in ctype.fields],
                "formats": [dtype_of(field.type) for _, field in ctype.fields],
                "offsets": [field.offset for _, field in ctype.fields],
                "itemsize": ffi.sizeof(ctype),
            }
        )
    if ctype.kind != "array":
        return np.dtype(str(ctype.cname).removesuffix("_t"))
    if ctype.item.cname == "char":
        return np.dtype(f"S{ctype.length}")
    return np.dtype((dtype_of(ctype.item), ctype.length))


SEGMENT = dtype_of(ffi.typeof("struct apex_segment"))
RECORD = dtype_of(ffi.typeof("struct apex_record"))
BUCKET_TICKS = np.array([lib.apex_bucket_ticks(bucket) for bucket in range(lib.APEX_COST_BUCKETS)])
MAX_NAMES: int = lib.APEX_MAX_NAMES
KERNELS_IN_PART: int = lib.APEX_KERNELS_IN_PART
DEFERRED: int = lib.APEX_FLAG_DEFERRED
FAILED: int = lib.APEX_FLAG_FAILED
POOLED: int = lib.APEX_FLAG_POOLED


class Kind(IntEnum):
    LAUNCH = lib.APEX_RECORD_LAUNCH
    GRAPH = lib.APEX_RECORD_GRAPH
    COPY = lib.APEX_RECORD_COPY
    MEMSET = lib.APEX_RECORD_MEMSET
    SYNC = lib.APEX_RECORD_SYNC
    ALLOC = lib.APEX_RECORD_ALLOC
    FREE = lib.APEX_RECORD_FREE
    GPU_TIME = lib.APEX_RECORD_GPU_TIME
    REPLAY = lib.APEX_RECORD_REPLAY

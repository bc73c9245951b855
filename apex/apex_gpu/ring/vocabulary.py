"""The shim's names for its features, its reasons to step aside and the variables that it reads."""

from itertools import count, takewhile
from typing import Any

from apex_gpu._reader import ffi, lib


def _strings(until_null: Any) -> tuple[str, ...]:
    pointers = takewhile(bool, (until_null[index] for index in count()))
    return tuple(ffi.string(each).decode() for each in pointers)


FEATURES: tuple[str, ...] = tuple(
    ffi.string(lib.apex_feature_name(index)).decode() for index in range(lib.APEX_FEATURE_COUNT)
)
ON_BY_DEFAULT = frozenset(
    name for index, name in enumerate(FEATURES) if lib.apex_default_features() >> index & 1
)
RANK_VARIABLES = _strings(lib.apex_rank_variables())
JOB_VARIABLES = _strings(lib.apex_job_variables())
REASONS: tuple[str, ...] = tuple(
    ffi.string(lib.apex_reason_name(index)).decode() for index in range(lib.APEX_REASON_COUNT)
)


def reason_name(index: int) -> str:
    return REASONS[index] if index < len(REASONS) else "unknown"


def reason_text(name: str) -> str:
    """A recording may name a reason that this release does not have."""
    if name not in REASONS:
        return name
    text: str = ffi.string(lib.apex_reason_text(REASONS.index(name))).decode()
    return text


def cause_text(reason: str, detail: str) -> str:
    return f"{reason_text(reason)} ({detail})" if detail else reason_text(reason)

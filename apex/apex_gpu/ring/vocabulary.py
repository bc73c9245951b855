"""The shim's names for its features and for its reasons to step aside."""

from apex_gpu._reader import ffi, lib

FEATURES: tuple[str, ...] = tuple(
    ffi.string(lib.apex_feature_name(index)).decode() for index in range(lib.APEX_FEATURE_COUNT)
)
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

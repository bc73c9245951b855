"""Parses JSON that anybody may have written. `msgspec.convert` then gives it its types."""

from typing import Any

import msgspec

# All that APEX measures is smaller, and no product of a few such numbers overflows a float.
NUMBER_LIMIT = 2**64
BAD_JSON = (msgspec.MsgspecError, ValueError, TypeError, OverflowError, RecursionError)


def _bounded(text: str) -> float:
    if abs(value := float(text)) >= NUMBER_LIMIT:
        raise ValueError("not a usable number")
    return value


def parse_json(text: bytes) -> Any:
    """Raises one of BAD_JSON, also for a number that is too large."""
    value = msgspec.json.Decoder(float_hook=_bounded).decode(text)
    msgspec.msgpack.encode(value)  # It refuses integers of more than 64 bits.
    return value

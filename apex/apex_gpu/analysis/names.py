"""Readable kernel names."""

import ctypes
import re
from functools import cache, lru_cache

# Applied in order, each until it matches no more.
_SHORTENINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"^void |\(anonymous namespace\)::|::operator\(\)(\(\))?| const\b", ""),
        # PyTorch dispatches on type through lambdas, so only their arguments tell the type.
        (r"::\{lambda\((?:int)?\)#\d+\}", ""),
        (r"::\{lambda\(([^(),]*)[^()]*\)#\d+\}", r"[\1]"),
        (r"\([^()]*\)", ""),
        (r"\b\w+::", ""),
        (r", (?:array|Array|(?:Trivial)?OffsetCalculator)<[^<>]*>", ""),
        (r"\b(\d+)[ul]+\b", r"\1"),
        (r" +(?=[>,])", ""),
    )
]
LONGEST_SHORTENED = 16384


@cache
def _cxx_runtime() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libstdc++.so.6")
    except OSError:
        return None


def demangled(symbol: str) -> str:
    """Returns the symbol unchanged if it is not C++, or if the machine has no libstdc++."""
    runtime = _cxx_runtime()
    if not symbol.startswith("_Z") or runtime is None:
        return symbol
    demangle = runtime["__cxa_demangle"]
    demangle.restype = ctypes.c_void_p
    result = demangle(symbol.encode(), None, None, None)
    if not result:
        return symbol
    name = ctypes.string_at(result).decode(errors="replace")
    runtime.free(ctypes.c_void_p(result))
    return name


@lru_cache(maxsize=16384)
def short_name(symbol: str) -> str:
    """Drops namespaces, parameters and boilerplate, and keeps what tells kernels apart."""
    name = demangled(symbol)[:LONGEST_SHORTENED]
    if name == symbol:
        return symbol or "(unnamed)"
    for pattern, replacement in _SHORTENINGS:
        count = 1
        while count:
            name, count = pattern.subn(replacement, name)
    return name

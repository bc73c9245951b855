"""Demangles and shortens C++ names, in a process of its own that names.py starts.

A name of 200 bytes can expand to terabytes, and a call into libstdc++ cannot be interrupted. So
this process runs on an allowance of CPU time, and dies when that is spent. It reads one symbol and
writes one [full name, short name] a line, as JSON, and imports only the standard library.
"""

import ctypes
import json
import re
import signal
import sys
import time

MOST_SECONDS, SECONDS_A_NAME = 0.25, 0.003
LONGEST_RESULT = 16384
# libstdc++ refuses a symbol of more than 1,024 bytes, and cuDNN has longer ones.
LONGEST_SYMBOL, MOST_OPEN_LISTS = 1024, 48
# Applied in order, each until it matches no more.
SHORTENINGS = [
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


def demangle(runtime: ctypes.CDLL, symbol: bytes) -> str | None:
    if not (result := runtime.__cxa_demangle(symbol, None, None, None)):
        return None
    name = ctypes.string_at(result)[:LONGEST_RESULT].decode(errors="replace")
    runtime.free(ctypes.c_void_p(result))
    return name


def demangle_start(runtime: ctypes.CDLL, symbol: bytes) -> str | None:
    """A symbol only refers backwards, so its start is a symbol too, once its lists are closed."""
    numbers = re.finditer(rb"L[a-z]\d+E", symbol[: LONGEST_SYMBOL - MOST_OPEN_LISTS])
    for end in [number.end() for number in numbers][:-4:-1]:
        for lists in range(1, MOST_OPEN_LISTS):
            if name := demangle(runtime, symbol[:end] + b"E" * lists):
                return f"{name.rstrip('> ')}, ..."
    return None


def shortened(name: str) -> str:
    for pattern, replacement in SHORTENINGS:
        count = 1
        while count:
            name, count = pattern.subn(replacement, name)
    return name


def main() -> None:
    runtime = ctypes.CDLL("libstdc++.so.6")
    runtime.__cxa_demangle.restype = ctypes.c_void_p
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    allowance = MOST_SECONDS
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, allowance)
        start, symbol = time.process_time(), json.loads(line)
        encoded = symbol.encode(errors="replace")
        name = demangle(runtime, encoded)
        if not name and len(encoded) > LONGEST_SYMBOL:
            name = demangle_start(runtime, encoded)
        print(json.dumps([name, shortened(name)] if name else [symbol, symbol]), flush=True)
        left = max(0.0, allowance - (time.process_time() - start))
        allowance = min(MOST_SECONDS, left + SECONDS_A_NAME)


if __name__ == "__main__":
    main()

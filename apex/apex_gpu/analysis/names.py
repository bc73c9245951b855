"""Readable kernel names."""

import atexit
import json
import math
import os
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from apex_gpu.analysis.replays import listed_kernels
from apex_gpu.support.text import counted

PROGRAM = [sys.executable, "-I", "-S", str(Path(__file__).with_name("demangler.py"))]
MOST_CRASHES, CRASHES_SECONDS = 4, 60.0


class Name(NamedTuple):
    full: str
    short: str


class _Paused(Exception):
    """Too many names have killed the demangler lately. An exception is not cached."""


class _Demangler:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._crashes = deque([-math.inf] * MOST_CRASHES, MOST_CRASHES)
        self._lock = threading.Lock()
        atexit.register(self._stop)

    def name(self, symbol: str) -> Name:
        with self._lock:
            if time.monotonic() - self._crashes[0] < CRASHES_SECONDS:
                raise _Paused
            try:
                return self._ask(symbol)
            except (OSError, ValueError):
                self._stop()
                self._crashes.append(time.monotonic())
                return Name(symbol, symbol)

    def _ask(self, symbol: str) -> Name:
        # In a session of its own, it gets none of the signals that are meant for a job.
        self._process = self._process or subprocess.Popen(
            PROGRAM,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(f"{json.dumps(symbol)}\n".encode())
        self._process.stdin.flush()
        return Name(*json.loads(self._process.stdout.readline()))

    def _stop(self) -> None:
        if self._process:
            with suppress(OSError), self._process:
                self._process.kill()
        self._process = None


@cache
def _demangler_of(pid: int) -> _Demangler:
    """A forked child must not share its parent's pipes."""
    return _Demangler()


@lru_cache(maxsize=16384)
def _known_name(symbol: str) -> Name:
    return _demangler_of(os.getpid()).name(symbol)


def _name(symbol: str) -> Name:
    if symbol.startswith("_Z"):
        with suppress(_Paused):
            return _known_name(symbol)
    return Name(symbol, symbol)


def demangled(symbol: str) -> str:
    """Returns the symbol unchanged if it is not C++, or if the machine has no libstdc++."""
    return _name(symbol).full


def short_name(symbol: str) -> str:
    """Drops namespaces, parameters and boilerplate, and keeps what tells kernels apart."""
    if kernels := listed_kernels(symbol):
        return counted(len(kernels), "kernel")
    return _name(symbol).short or "(unnamed)"

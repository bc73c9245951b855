"""Allocation traces of the programs in scripts/oracle, recorded on an H100."""

import lzma
from pathlib import Path

import numpy as np

from apex_gpu.services.oracle.plan import Array
from apex_gpu.services.oracle.window import CALL

TUNING = (
    "thrust-sort",
    "cupy-stencil",
    "cupy-multigrid",
    "resnet-emptied",
    "encoder-lengths",
    "gpt2-generate",
)
HELD_OUT = (
    "thrust-frontier",
    "cupy-krylov",
    "cupy-kmeans",
    "encoder-emptied",
    "resnet-phases",
    "encoder-fixed",
    "llama-generate",
)
MICROSECOND = 1e-6


def _path(name: str) -> Path:
    return Path(__file__).with_name(f"{name}.xz")


def save_trace(name: str, calls: Array) -> None:
    """Three columns of 64-bit integers: bytes, microseconds since the call before, and of wait."""
    times = np.round(calls["time"] / MICROSECOND)
    table = [
        calls["bytes"],
        np.diff(times, prepend=times[0]),
        np.round(calls["wait"] / MICROSECOND),
    ]
    _path(name).write_bytes(lzma.compress(np.array(table, "<i8").tobytes()))


def load_trace(name: str) -> Array:
    sizes, gaps, waits = np.frombuffer(lzma.decompress(_path(name).read_bytes()), "<i8").reshape(
        3, -1
    )
    calls = np.empty(len(sizes), CALL)
    calls["bytes"], calls["time"], calls["wait"] = (
        sizes,
        gaps.cumsum() * MICROSECOND,
        waits * MICROSECOND,
    )
    return calls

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


def trace_path(name: str) -> Path:
    return Path(__file__).with_name(f"{name}.xz")


def load_trace(name: str) -> Array:
    """Three columns of 64-bit integers: bytes, microseconds since the call before, and of wait."""
    sizes, gaps, waits = np.frombuffer(
        lzma.decompress(trace_path(name).read_bytes()), "<i8"
    ).reshape(3, -1)
    calls = np.empty(len(sizes), CALL)
    calls["bytes"], calls["time"], calls["wait"] = (
        sizes,
        gaps.cumsum() * MICROSECOND,
        waits * MICROSECOND,
    )
    return calls

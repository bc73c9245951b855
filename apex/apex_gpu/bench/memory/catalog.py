"""The memory benchmarks, and who runs each."""

from dataclasses import dataclass

from apex_gpu.bench.catalog import VISION
from apex_gpu.bench.contenders import Contender

SPILL_CAP = {"APEX_SPILL_MB": "2048"}
OWN_CONTENDERS = {
    each.name: each
    for each in (
        Contender("no-pool", "apex run --disable pool", "run", ("--disable", "pool")),
        Contender("compress", "apex run --enable compress", "run", ("--enable", "compress")),
        Contender("l2", "apex run --enable l2", "run", ("--enable", "l2")),
        Contender("spill", "apex run --enable spill", "run", ("--enable", "spill"), SPILL_CAP),
    )
}


@dataclass(frozen=True)
class MemoryProgram:
    name: str
    about: str
    contenders: tuple[str, ...]  # beside plain
    argument: str = ""
    cuda_source: str = ""  # else it is in scripts.py
    needs: tuple[str, ...] = ()


# The scripts come first, so that the others compile meanwhile.
# fmt: off
PROGRAMS = (
    MemoryProgram("cupy", "CuPy with its own pool off", ("no-pool", "run"),
                  "cupy_without_its_pool", needs=("cupy",)),
    MemoryProgram("empty-cache", "ResNet-18 training, 64 images of 64x64", ("no-pool", "run"),
                  "empty_cache", needs=VISION),
    MemoryProgram("whole-program", "ResNet-50 training, 64 images of 224x224", ("compress", "l2"),
                  "whole_program", needs=VISION),
    MemoryProgram("pair", "an allocation and its free, warm", ("preload", "run"),
                  "pair", "kernels.cu"),
    MemoryProgram("thrust", "transform, scan and reduce through temporary vectors",
                  ("preload", "run"), cuda_source="thrust_loop.cu"),
    MemoryProgram("compress", "read, scale and write 1 GB", ("compress",), "zeros", "kernels.cu"),
    MemoryProgram("l2", "a hot table beside 512 MB of streaming data", ("l2",),
                  "table", "kernels.cu"),
    MemoryProgram("spill", "a pass over 2,200 MB", ("spill",), "short", "kernels.cu"),
)
# fmt: on

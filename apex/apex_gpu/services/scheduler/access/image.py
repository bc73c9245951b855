"""Finds the code that the driver would run in a module image: a cubin, a fatbin or PTX."""

import struct
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from apex_gpu.services.scheduler.access import elf, fatbin
from apex_gpu.services.scheduler.access.cubin import ARCHITECTURE, Cubin, Kernel
from apex_gpu.services.scheduler.access.result import Barrier, Unresolved
from apex_gpu.services.scheduler.access.tools import run_tool

_DAMAGE = (ValueError, IndexError, OverflowError, struct.error)
_DAMAGED = Barrier("its module is damaged, or in a format that APEX does not know")


def find_kernels(
    image: bytes, architecture: int, names: Iterable[str], simulated: bool = False
) -> dict[str, Kernel | Barrier]:
    try:
        cubins = cubins_for(image, architecture, simulated)
    except Unresolved as error:
        return dict.fromkeys(names, Barrier(str(error)))
    except _DAMAGE:
        return dict.fromkeys(names, _DAMAGED)
    return {name: _find_kernel(cubins, name) for name in names}


def cubins_for(image: bytes, architecture: int, simulated: bool = False) -> list[Cubin]:
    if architecture != ARCHITECTURE:
        raise Unresolved(f"APEX reads machine code for sm_{ARCHITECTURE}, not sm_{architecture}")
    codes, sources = [], []
    if image.startswith(elf.MAGIC):
        codes = [image]
    elif image.startswith(fatbin.MAGIC):
        entries = [each for each in fatbin.entries(image) if each.architecture <= architecture]
        codes = [
            each.unpack()
            for each in entries
            if each.kind == fatbin.CUBIN and each.architecture == architecture
        ]
        if not codes:
            sources = [each.unpack() for each in entries if each.kind == fatbin.PTX]
    elif b".version" in image:
        sources = [image]
    else:
        raise ValueError("not a module")
    if sources:
        if not simulated:
            raise Unresolved("it is PTX, and the code that the driver makes of it cannot be seen")
        codes = [_assemble(sources[-1])]
    cubins = [cubin for cubin in map(Cubin, codes) if cubin.architecture == architecture]
    if not cubins:
        raise Unresolved(f"its module has no machine code for sm_{architecture}")
    return cubins


def _find_kernel(cubins: list[Cubin], name: str) -> Kernel | Barrier:
    try:
        versions = [cubin.kernel(name) for cubin in cubins if name in cubin]
    except Unresolved as error:
        return Barrier(str(error))
    except _DAMAGE:
        return _DAMAGED
    if not versions:
        return Barrier("its module has no kernel of that name")
    if any(each != versions[0] for each in versions):
        return Barrier("its module has several versions of it, and the driver picks one")
    return versions[0]


def _assemble(ptx: bytes) -> bytes:
    """The simulator runs the PTX itself, so any faithful translation has the same accesses."""
    with TemporaryDirectory(prefix="apex-") as folder:
        source, cubin = Path(folder, "module.ptx"), Path(folder, "module.cubin")
        source.write_bytes(ptx.partition(b"\0")[0])
        run_tool("ptxas", f"--gpu-name=sm_{ARCHITECTURE}", "--output-file", cubin, source)
        return cubin.read_bytes()

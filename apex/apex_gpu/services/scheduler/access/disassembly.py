"""Machine code to text. nvdisasm is slow to start, so many kernels share one run."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from tempfile import NamedTemporaryFile

from apex_gpu.services.scheduler.access.cubin import ARCHITECTURE, INSTRUCTION_BYTES
from apex_gpu.services.scheduler.access.result import Unresolved
from apex_gpu.services.scheduler.access.tools import run_tool

_LINE = re.compile(r"^\s*/\*([0-9a-f]+)\*/\s+(.*?)\s*;$", re.MULTILINE)


@dataclass(frozen=True)
class Listing:
    # The address of the first instruction, which the text's branch targets include.
    start: int
    lines: list[str]


def disassemble(codes: Sequence[bytes]) -> list[Listing]:
    with NamedTemporaryFile(prefix="apex-") as file:
        file.writelines(codes)
        file.flush()
        text = run_tool("nvdisasm", "--binary", f"SM{ARCHITECTURE}a", "--no-dataflow", file.name)
    lines = {int(address, 16): line for address, line in _LINE.findall(text)}
    listings, start = [], 0
    for code in codes:
        addresses = range(start, start + len(code), INSTRUCTION_BYTES)
        if not all(address in lines for address in addresses):
            raise Unresolved("nvdisasm could not read its code")
        listings.append(Listing(start, [lines[address] for address in addresses]))
        start += len(code)
    return listings

"""Takes one kernel's code out of a cubin, with the little else that the analysis needs."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from apex_gpu.services.scheduler.access import elf
from apex_gpu.services.scheduler.access.result import Unresolved

ARCHITECTURE = 90
PARAMETERS_START = 0x210
INSTRUCTION_BYTES = 16
MAX_INSTRUCTIONS = 100_000

_SIZED_ATTRIBUTE = 4
_PARAMETER_BANK, _JUMP_TARGETS = 0x0A, 0x34
_ADDRESS_64 = 2
_RELOCATION = struct.Struct("<QIIq")
_SYMBOL = struct.Struct("<I2xH16x")


@dataclass(frozen=True)
class Kernel:
    """Everything that a result depends on, and so the cache's key."""

    code: bytes
    parameter_bytes: int
    # Where each `switch` may jump, by instruction number.
    jump_tables: dict[int, tuple[int, ...]]
    # The offsets in the module's table of addresses that hold the driver's handler for `assert`.
    assert_handlers: tuple[int, ...]


class Cubin:
    """Raises ValueError, IndexError or struct.error on a damaged file."""

    def __init__(self, data: bytes) -> None:
        self._elf = elf.Elf(data)
        # CUDA 13's layout moved the architecture up by a byte.
        self.architecture = self._elf.flags >> (8 if self._elf.abi_version >= 8 else 0) & 0xFF

    def names(self) -> list[str]:
        return [name[len(".text.") :] for name in self._elf.sections if name.startswith(".text.")]

    def __contains__(self, name: str) -> bool:
        return f".text.{name}" in self._elf.sections

    def kernel(self, name: str) -> Kernel:
        read = self._elf.read
        code = read(f".text.{name}")
        if not code or len(code) % INSTRUCTION_BYTES:
            raise ValueError("not whole instructions")
        if len(code) > MAX_INSTRUCTIONS * INSTRUCTION_BYTES:
            raise Unresolved(f"it has more than {MAX_INSTRUCTIONS:,} instructions")
        if self._elf.kind != elf.EXECUTABLE or any(
            read(f"{prefix}.text.{name}") for prefix in (".rel", ".rela")
        ):
            raise Unresolved("the driver completes its code when it is loaded")
        start, size = PARAMETERS_START, 0
        jump_tables: dict[int, tuple[int, ...]] = {}
        for attribute, content in _attributes(read(f".nv.info.{name}")):
            if attribute == _PARAMETER_BANK:
                start, size = struct.unpack("<4xHH", content)
            elif attribute == _JUMP_TARGETS:
                jump_tables.update(_jump_tables(content))
        if start != PARAMETERS_START:
            raise Unresolved("its parameters are laid out in a way that APEX does not know")
        return Kernel(code, size, jump_tables, self._assert_handlers)

    @cached_property
    def _assert_handlers(self) -> tuple[int, ...]:
        symbols, strings = self._elf.read(".symtab"), self._elf.read(".strtab")
        relocations = _RELOCATION.iter_unpack(self._elf.read(".rela.nv.constant4"))
        offsets = []
        for offset, kind, symbol, addend in relocations:
            name, section = _SYMBOL.unpack_from(symbols, symbol * _SYMBOL.size)
            is_import = kind == _ADDRESS_64 and not section and not addend
            if is_import and strings.startswith(b"__assertfail\0", name):
                offsets.append(offset)
        return tuple(offsets)


def _attributes(info: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(info):
        form, attribute, size = struct.unpack_from("<BBH", info, at)
        at += 4
        if form == _SIZED_ATTRIBUTE:
            yield attribute, info[at : at + size]
            at += size


def _jump_tables(content: bytes) -> Iterator[tuple[int, tuple[int, ...]]]:
    at = 0
    while at < len(content):
        jump, count = struct.unpack_from("<I4xI", content, at)
        targets = struct.unpack_from(f"<{count}I", content, at + 12)
        yield jump // INSTRUCTION_BYTES, tuple(each // INSTRUCTION_BYTES for each in targets)
        at += 12 + 4 * count

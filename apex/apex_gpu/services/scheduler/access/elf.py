"""The sections of a 64-bit ELF file.

A cubin has several sections for each of thousands of kernels, and pyelftools takes seconds to
list them.
"""

import struct
from typing import NamedTuple

MAGIC = b"\x7fELF\x02\x01"
EXECUTABLE = 2
_HEADER = struct.Struct("<8xB7xH22xQI8xHH")
_SECTION = struct.Struct("<II16xQQII16x")
_IN_FIRST_SECTION = 0xFFFF


class Section(NamedTuple):
    name: int
    kind: int
    start: int
    size: int
    link: int
    info: int


class Elf:
    """Raises ValueError, IndexError or struct.error on a damaged file."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.abi_version, self.kind, table, self.flags, count, names = _HEADER.unpack_from(data)
        first = Section(*_SECTION.unpack_from(data, table))
        rows = self._slice(table, (count or first.size) * _SECTION.size)
        sections = [Section(*row) for row in _SECTION.iter_unpack(rows)]
        strings = self._content(sections[first.link if names == _IN_FIRST_SECTION else names])
        self.sections = {
            strings[each.name : strings.index(0, each.name)].decode(errors="replace"): each
            for each in sections
        }

    def read(self, name: str) -> bytes:
        """Empty if there is no such section."""
        return self._content(self.sections[name]) if name in self.sections else b""

    def _content(self, section: Section) -> bytes:
        return self._slice(section.start, section.size)

    def _slice(self, start: int, size: int) -> bytes:
        if start + size > len(self._data):
            raise ValueError("cut short")
        return self._data[start : start + size]

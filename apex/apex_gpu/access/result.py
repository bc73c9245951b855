"""What the analysis says about one kernel. Offsets are multiples of 8 into its parameter block."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TypeVar

WORD = 8
# Where Linux and the driver map memory. Few integers are as large, or as small.
LIKELY_ADDRESSES = range(1 << 40, 1 << 48)
Buffer = TypeVar("Buffer", bound=Hashable)


@dataclass(frozen=True)
class Barrier:
    """The kernel may touch anything. The reason completes "It keeps its place because ..."."""

    reason: str


class Unresolved(Exception):
    """Ends the analysis of a kernel, with the reason for its `Barrier`."""


@dataclass(frozen=True, order=True)
class Base:
    """Words that are added up into an address, of which one has to be the pointer."""

    offsets: tuple[int, ...]
    # Nothing loaded from memory is added, so if all are zero, an optional buffer was left out.
    may_be_null: bool


@dataclass(frozen=True)
class Access:
    """Machine code has no types, so only a launch shows which of these words are pointers."""

    reads: tuple[int, ...]
    writes: tuple[int, ...]
    bases: tuple[Base, ...]
    # Were one of these a pointer, it could cancel the base: `p + (table[i] - p)`.
    integers: tuple[int, ...]
    # Words that may be added in whole. One that looks like an address must be in a known buffer.
    addends: tuple[int, ...] = ()

    def buffers(
        self, parameters: bytes, find: Callable[[int], Buffer | None]
    ) -> tuple[set[Buffer], set[Buffer]] | Barrier:
        """What one launch reads and writes, where `find` gives the buffer at an address."""
        words = {
            offset: int.from_bytes(parameters[offset : offset + WORD], "little")
            for offset in (*self.reads, *self.writes)
        }
        found = {at: buffer for at, word in words.items() if (buffer := find(word)) is not None}
        for base in self.bases:
            is_left_out = base.may_be_null and not any(words[at] for at in base.offsets)
            if not is_left_out and not any(at in found for at in base.offsets):
                return Barrier("it uses an address that starts in no buffer among its arguments")
        if any(at not in found and words[at] in LIKELY_ADDRESSES for at in self.addends):
            return Barrier("one of its pointers is in no known buffer")
        if any(at in found for at in self.integers):
            return Barrier("it mixes one of its pointers with a value loaded from memory")
        return (
            {found[at] for at in self.reads if at in found},
            {found[at] for at in self.writes if at in found},
        )


Result = Access | Barrier

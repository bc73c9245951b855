"""What the analysis says about one kernel. Offsets are multiples of 8 into its parameter block."""

from dataclasses import dataclass

WORD = 8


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


Result = Access | Barrier

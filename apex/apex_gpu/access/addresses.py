"""From the origins of each address in a kernel to the parameter words that it touches."""

from collections.abc import Iterable
from typing import NamedTuple

from apex_gpu.access.result import WORD, Access, Base, Unresolved
from apex_gpu.access.values import (
    FIRST_PARAMETER_BIT,
    GLOBAL,
    INDEXED,
    INDEXED_HIGH,
    INDEXED_LOW,
    LOADED,
    Value,
)


class Use(NamedTuple):
    low: Value
    high: Value
    is_read: bool
    is_written: bool


def summarise(uses: Iterable[Use], stored: Value, parameter_bytes: int) -> Access:
    """`stored` covers all that the kernel stores, which any of its loads may bring back."""
    every_word = frozenset(range(0, parameter_bytes, WORD))
    reads: set[int] = set()
    writes: set[int] = set()
    integers: set[int] = set()
    # For each set of words that must hold a pointer, whether all its uses allow a null.
    bases: dict[frozenset[int], bool] = {}
    for use in dict.fromkeys(uses):
        added, mixed = use.low.added | use.high.added, use.low.mixed | use.high.mixed
        if mixed & GLOBAL:
            raise Unresolved("it uses a global variable")
        is_loaded = bool(mixed & LOADED)
        if is_loaded:
            mixed |= stored.mixed
            integers |= _words(mixed)
        words = _words(added | mixed) | (every_word if (added | mixed) & INDEXED else set())
        if not words <= every_word:
            raise Unresolved("it reads past the end of its parameters")
        if use.is_read:
            reads |= words
        if use.is_written:
            writes |= words
        for base in _bases(use, is_loaded, every_word):
            may_be_null = not is_loaded and not added & INDEXED and base == _words(use.high.added)
            bases[base] = bases.get(base, True) and may_be_null
    return Access(
        tuple(sorted(reads)),
        tuple(sorted(writes)),
        tuple(sorted(Base(tuple(sorted(base)), null) for base, null in bases.items())),
        tuple(sorted(integers)),
    )


def _bases(use: Use, is_loaded: bool, every_word: frozenset[int]) -> set[frozenset[int]]:
    """A pointer is a word whose low half is added into the low half, and high into the high."""
    bases = set()
    for low in use.low.bases or {0}:
        for high in use.high.bases or {0}:
            base = _words(low, half=0) & _words(high, half=1)
            # Beside a loaded value, an unknown word could be the offset and not the pointer.
            if low & INDEXED_LOW and high & INDEXED_HIGH and not is_loaded:
                base = every_word
            if not base:
                raise Unresolved(
                    "it uses a pointer loaded from memory"
                    if is_loaded
                    else "it uses an address that does not come straight from an argument"
                )
            bases.add(base)
    return bases


def _words(origins: int, half: int | None = None) -> frozenset[int]:
    halves, offsets = origins >> FIRST_PARAMETER_BIT, set()
    while halves:
        word, which = divmod((halves & -halves).bit_length() - 1, 2)
        if half in (None, which):
            offsets.add(word * WORD)
        halves &= halves - 1
    return frozenset(offsets)

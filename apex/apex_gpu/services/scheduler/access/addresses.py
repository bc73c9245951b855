"""From the origins of each address in a kernel to the parameter words that it touches."""

from collections.abc import Iterable
from typing import NamedTuple

from apex_gpu.services.scheduler.access.result import WORD, Access, Base, Unresolved
from apex_gpu.services.scheduler.access.values import (
    DISGUISED,
    FIRST_PARAMETER_BIT,
    GLOBAL,
    INDEXED,
    INDEXED_FIELD,
    INDEXED_HIGH,
    INDEXED_LOW,
    LOADED,
    NO_BASE,
    NULL,
    Value,
)


class Use(NamedTuple):
    low: Value
    high: Value
    is_read: bool
    is_written: bool


def summarise(uses: Iterable[Use], stored: int, parameter_bytes: int) -> Access:
    """`stored` has the origins mixed into what the kernel stores, which any load may bring back."""
    every_word = frozenset(range(0, parameter_bytes, WORD))
    reads: set[int] = set()
    writes: set[int] = set()
    integers: set[int] = set()
    addends: set[int] = set()
    # For each set of words that must hold a pointer, whether all its uses allow a null.
    bases: dict[frozenset[int], bool] = {}
    for use in dict.fromkeys(uses):
        added, mixed = use.low.added | use.high.added, use.low.mixed | use.high.mixed
        if mixed & GLOBAL:
            raise Unresolved("it uses a global variable")
        is_loaded = bool(mixed & LOADED)
        if is_loaded:
            mixed |= stored
        if mixed & (LOADED | INDEXED_FIELD):
            integers |= _words(mixed)
        words = _words(added | mixed) | (every_word if (added | mixed) & INDEXED else set())
        if not words <= every_word:
            raise Unresolved("it reads past the end of its parameters")
        if use.is_read:
            reads |= words
        if use.is_written:
            writes |= words
        addends |= every_word if added & INDEXED else _whole_words(use)
        # Zero plus any of these could be a pointer all the same.
        may_hide_pointer = bool(is_loaded or added & INDEXED or use.high.mixed & DISGUISED)
        for base in _bases(use, is_loaded, may_hide_pointer, every_word):
            bases[base] = bases.get(base, True) and not may_hide_pointer
    return Access(
        tuple(sorted(reads)),
        tuple(sorted(writes)),
        tuple(sorted(Base(tuple(sorted(base)), null) for base, null in bases.items())),
        tuple(sorted(integers)),
        tuple(sorted(addends)),
    )


def _bases(
    use: Use, is_loaded: bool, may_hide_pointer: bool, every_word: frozenset[int]
) -> set[frozenset[int]]:
    whole = _whole_words(use)
    # Beside a loaded value, an unknown word could be the offset and not the pointer.
    has_indexed = use.low.added & INDEXED_LOW and use.high.added & INDEXED_HIGH and not is_loaded
    bases = {
        every_word if has_indexed and origins & indexed else _words(origins, half) & whole
        for half, (value, indexed) in enumerate([(use.low, INDEXED_LOW), (use.high, INDEXED_HIGH)])
        for origins in value.bases or NO_BASE
        if origins != NULL or may_hide_pointer or len(value.bases) == 1
    }
    if not all(bases):
        raise Unresolved(
            "it uses a pointer loaded from memory"
            if is_loaded
            else "it uses an address that does not come straight from an argument"
        )
    return bases


def _whole_words(use: Use) -> frozenset[int]:
    """A pointer's low half is added into the address's low half, and its high into the high."""
    return _words(use.low.added, half=0) & _words(use.high.added, half=1)


def _words(origins: int, half: int | None = None) -> frozenset[int]:
    halves, offsets = origins >> FIRST_PARAMETER_BIT, set()
    while halves:
        word, which = divmod((halves & -halves).bit_length() - 1, 2)
        if half in (None, which):
            offsets.add(word * WORD)
        halves &= halves - 1
    return frozenset(offsets)

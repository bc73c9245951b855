"""What is known about a 32-bit register: where its contents may have come from.

A set of origins is a bit mask. After the special origins comes one bit for each 4 bytes of the
parameter block, so that even bits are the low halves of 8-byte words and odd bits the high.
"""

from collections.abc import Iterable
from typing import NamedTuple

LOADED = 1 << 0
GLOBAL = 1 << 1
# The halves of a word that is chosen from the parameter block by an index known only at run time.
INDEXED_LOW, INDEXED_HIGH = 1 << 2, 1 << 3
INDEXED = INDEXED_LOW | INDEXED_HIGH
# A smaller field that is chosen in that way.
INDEXED_FIELD = 1 << 4
# The high half of a word, altered and not scaled since: it may be a pointer with a tag or a key.
DISGUISED = 1 << 5
# Only ever a base, and alone: the zero in `p ? p + i : nullptr`.
NULL = 1 << 6
FIRST_PARAMETER_BIT = 8
# The driver accepts at most 32,764 bytes of parameters.
_HIGH_HALVES = int("10" * 4096, 2) << FIRST_PARAMETER_BIT | INDEXED_HIGH

MAX_ALTERNATIVES = 16
NO_BASE = frozenset({0})
_ONLY_NULL = frozenset({NULL})
# In place of a literal: the address of the driver's handler for a failed `assert`.
ASSERT_HANDLER = -1


class Value(NamedTuple):
    # Origins that may have been added in unchanged, as the pointer in `pointer + offset` is.
    added: int
    # Origins that may have come in any other way: scaled, negated, shifted, converted.
    mixed: int
    # On every path, all the origins of at least one of these sets have been added in.
    bases: frozenset[int]
    literal: int | None = None


INTEGER = Value(0, 0, NO_BASE)
FROM_MEMORY = Value(0, LOADED, NO_BASE)
# A register that no path has written yet. Compiled code does not use what it holds.
UNWRITTEN = Value(0, 0, frozenset())


def literal(number: int) -> Value:
    return Value(0, 0, NO_BASE if number else _ONLY_NULL, number & 0xFFFFFFFF)


def origin(bit: int) -> Value:
    return Value(bit, 0, frozenset({bit}))


def either(first: Value, second: Value) -> Value:
    if first == second or second == UNWRITTEN:
        return first
    if first == UNWRITTEN:
        return second
    bases = first.bases if first.bases == second.bases else _smallest(first.bases | second.bases)
    return Value(first.added | second.added, first.mixed | second.mixed, bases)


def total(
    terms: Iterable[Value], others: Iterable[Value] = (), factors: Iterable[Value] = ()
) -> Value:
    """The sum of `terms`, any function of `others`, and a product of `factors`."""
    added, mixed, bases = 0, 0, NO_BASE
    for term in terms:
        added |= term.added
        mixed |= term.mixed
        if term.bases in (NO_BASE, _ONLY_NULL):
            continue
        if bases == NO_BASE:
            bases = term.bases
        else:
            sums = {(ours | theirs) & ~NULL for ours in bases for theirs in term.bases}
            bases = _smallest(sums)
    for other in others:
        mixed |= other.added | other.mixed | (DISGUISED if other.added & _HIGH_HALVES else 0)
    for factor in factors:
        mixed |= factor.added | (factor.mixed & ~DISGUISED)
    return Value(added, mixed, bases)


def _smallest(sets: Iterable[int]) -> frozenset[int]:
    """A set that contains another says nothing more: if the smaller has a pointer, so has it."""
    kept: list[int] = []
    for candidate in sorted(sets):
        if not any(candidate & each == each for each in kept):
            kept.append(candidate)
    return frozenset(kept) if len(kept) <= MAX_ALTERNATIVES else NO_BASE

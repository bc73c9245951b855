"""What is known about a 32-bit register: where its contents may have come from.

A set of origins is a bit mask. After four special origins comes one bit for each 4 bytes of the
parameter block, so that even bits are the low halves of 8-byte words and odd bits the high.
"""

from collections.abc import Iterable
from typing import NamedTuple

LOADED = 1 << 0
GLOBAL = 1 << 1
# The halves of a word that is chosen from the parameter block by an index known only at run time.
INDEXED_LOW, INDEXED_HIGH = 1 << 2, 1 << 3
INDEXED = INDEXED_LOW | INDEXED_HIGH
FIRST_PARAMETER_BIT = 4

MAX_ALTERNATIVES = 16
NO_BASE = frozenset({0})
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
    return Value(0, 0, NO_BASE, number & 0xFFFFFFFF)


def origin(bit: int) -> Value:
    return Value(bit, 0, frozenset({bit}))


def either(first: Value, second: Value) -> Value:
    if first == second or second == UNWRITTEN:
        return first
    if first == UNWRITTEN:
        return second
    bases = first.bases if first.bases == second.bases else _smallest(first.bases | second.bases)
    return Value(first.added | second.added, first.mixed | second.mixed, bases)


def total(terms: Iterable[Value], others: Iterable[Value] = ()) -> Value:
    """The sum of `terms` and of any function of `others`."""
    added, mixed, bases = 0, 0, NO_BASE
    for term in terms:
        added |= term.added
        mixed |= term.mixed
        if bases == NO_BASE:
            bases = term.bases
        elif term.bases != NO_BASE:
            bases = _smallest({ours | theirs for ours in bases for theirs in term.bases})
    for other in others:
        mixed |= other.added | other.mixed
    return Value(added, mixed, bases)


def _smallest(sets: Iterable[int]) -> frozenset[int]:
    """A set that contains another says nothing more: if the smaller has a pointer, so has it."""
    kept: list[int] = []
    for candidate in sorted(sets):
        if not any(candidate & each == each for each in kept):
            kept.append(candidate)
    return frozenset(kept) if len(kept) <= MAX_ALTERNATIVES else NO_BASE

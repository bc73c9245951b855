"""The integer instructions that can carry a pointer: copies, sums and selects.

Any other instruction only mixes its operands, and its result is no longer a base for an address.
A carry needs no origin of its own, because an address is judged by both of its halves.
"""

from collections.abc import Sequence

from apex_gpu.services.scheduler.access.instruction import Choice, Expression, Sum
from apex_gpu.services.scheduler.access.operands import PREDICATE, condition, is_plain, operand

_ZERO = ("RZ", "URZ", "0x0")
_AND = "0xc0"
# Clearing some of a pointer's lowest 8 bits keeps it inside its allocation.
_ALIGNMENT_MASKS = {hex(mask) for mask in range(2**32 - 256, 2**32)}


def compute(name: str, modifiers: set[str], sources: list[str]) -> list[Expression] | None:
    """Each 32-bit part of the result, or None if the instruction only mixes."""
    data = [each for each in sources if not PREDICATE.fullmatch(each)]
    match name.removeprefix("U"), data:
        case "MOV" | "R2UR", [source] if not modifiers:
            return [_sum([source])]
        case "SEL", [first, second] if not modifiers and is_plain(first) and is_plain(second):
            return [Choice(condition(sources[-1]), operand(first), operand(second))]
        case "IADD3" | "VIADD", _ if modifiers <= {"X", "64"}:
            parts = range(2 if "64" in modifiers else 1)
            return [_sum(data, part=part, is_exact=not modifiers) for part in parts]
        case "IMAD", [first, second, addend]:
            return _multiply_add(modifiers, first, second, addend)
        case "LEA", [scaled, addend, *upper, _] if modifiers <= {"HI", "X", "SX32"}:
            return [_sum([addend], [scaled, *upper])]
        case "SHF", ["RZ" | "URZ", "0x1f", signed] if modifiers == {"R", "S32", "HI"}:
            return [_sum([], [signed])]
        case "LOP3", [pointer, mask, "RZ" | "URZ", table] if table == _AND:
            return [_sum([pointer], is_exact=False)] if mask in _ALIGNMENT_MASKS else None
    return None


def _multiply_add(modifiers: set[str], first: str, second: str, addend: str) -> list[Expression]:
    if not modifiers <= {"MOV", "IADD", "SHL", "U32", "X", "WIDE", "HI"}:
        raise ValueError(modifiers)
    factors = [] if first in _ZERO and second in _ZERO else [first, second]
    is_exact = "X" not in modifiers
    low = (
        _sum([first, addend], is_exact=is_exact)
        if second == "0x1"
        else _sum([addend], factors, is_exact=is_exact)
    )
    if not modifiers & {"WIDE", "HI"}:
        return [low]
    high = _sum([addend], factors, part=1, is_exact=False)
    if "WIDE" in modifiers:
        return [low, high]
    assert isinstance(high, Sum)
    return [high._replace(factors=(*high.factors, operand(addend)))]


def _sum(
    terms: Sequence[str], factors: Sequence[str] = (), part: int = 0, is_exact: bool = True
) -> Expression:
    added = [operand(each, part) for each in terms if is_plain(each) and each not in _ZERO]
    mixed = [operand(each, part) for each in terms if not is_plain(each)]
    if is_exact and not mixed and not factors and len(added) <= 1:
        return added[0] if added else operand("RZ")
    return Sum(tuple(added), tuple(mixed), tuple(map(operand, factors)))

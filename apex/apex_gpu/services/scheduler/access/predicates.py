"""Recognises instructions that give a predicate a value that another already has."""

import re

from apex_gpu.services.scheduler.access.instruction import Comparison, Condition, Copy
from apex_gpu.services.scheduler.access.operands import REGISTER, condition

_TRUE = ("PT", "UPT")
_VARIABLE = re.compile(r"!?U?P[0-6]")
_ONE_PREDICATE = {hex(1 << number): f"P{number}" for number in range(7)}
# The truth table of each of PLOP3's inputs is one bit of an index into its look-up table.
_INPUT_BITS = (4, 2, 1)


def relation(opcode: str, texts: list[str]) -> Comparison | Copy | None:
    name, *modifiers = opcode.split(".")
    match name, texts:
        case "P2R", [register, "PR", "RZ", mask] if not modifiers and mask in _ONE_PREDICATE:
            return Copy(register, Condition(_ONE_PREDICATE[mask], True))
        case "PLOP3", [result, "PT", *inputs, table, _] if result not in _TRUE:
            return _copy(result, inputs, int(table, 16))
        case "ISETP", [result, "PT", left, right, "PT"] if result not in _TRUE:
            is_simple = REGISTER.fullmatch(right) or right.lstrip("-").startswith("0x")
            if is_simple and REGISTER.fullmatch(left) and modifiers[-1] == "AND":
                return Comparison(result, (opcode, left, right))
    return None


def _copy(result: str, inputs: list[str], table: int) -> Copy | None:
    variables = [
        (text, bit) for text, bit in zip(inputs, _INPUT_BITS, strict=True) if text not in _TRUE
    ]
    if len(variables) != 1 or not _VARIABLE.fullmatch(variables[0][0]):
        return None
    ((text, bit),) = variables
    when_true, when_false = table >> 7 & 1, table >> (7 - bit) & 1
    if when_true == when_false:
        return None
    source = condition(text)
    return Copy(result, Condition(source.predicate, source.holds == bool(when_true)))

"""Reads the operands in nvdisasm's text. Text of any other form raises ValueError."""

import re

from apex_gpu.services.scheduler.access import values
from apex_gpu.services.scheduler.access.cubin import PARAMETERS_START
from apex_gpu.services.scheduler.access.instruction import Condition, Constant, Operand, Sum
from apex_gpu.services.scheduler.access.result import Unresolved
from apex_gpu.services.scheduler.access.values import Value

DRIVER_BANK, COMPILER_BANK, ADDRESS_BANK = 0, 2, 4
# The driver's bank starts with the block's and the grid's dimensions.
DIMENSIONS_END = 0x18

PREDICATE = re.compile(r"!?U?P[0-6T]")
REGISTER = re.compile(r"(U?R)(\d+|Z)")
_DECORATED = re.compile(r"[-~|]*(U?R(?:\d+|Z)|c\[\w+\] ?\[\w+\])\|?(\.\w+)*\|?")
_INTEGER = re.compile(r"-?0x[0-9a-f]+")
_NO_ORIGIN = re.compile(r"[-+]?(\d[\d.]*(e[-+]\d+)?|INF|[QS]NAN)|!?U?P[0-6T]|U?PR")
_CONSTANT = re.compile(r"c\[(\w+)\] ?\[(U?R\w+)?\+?(-?0x\w+)?\]")
_ADDRESS = re.compile(r"(?:desc\[UR\d+\])?\[(U?R\d+)(?:\.64(?:\+(UR\d+))?)?(?:\+-?0x\w+)?\]")


def condition(text: str) -> Condition:
    _match(PREDICATE, text)
    return Condition(text.lstrip("!"), not text.startswith("!"))


def is_plain(text: str) -> bool:
    """Whether it is used as it is: not negated, inverted or cut down to a part."""
    return bool(REGISTER.fullmatch(text) or _INTEGER.fullmatch(text) or _CONSTANT.fullmatch(text))


def register(text: str, part: int = 0) -> str | None:
    """The register `part` places after this one, or None for the register that is always zero."""
    kind, number = _match(REGISTER, text).groups()
    return None if number == "Z" else f"{kind}{int(number) + part}"


def operand(text: str, part: int = 0) -> Operand:
    """One 32-bit part of a source."""
    if _INTEGER.fullmatch(text):
        return values.INTEGER if part else values.literal(int(text, 16))
    if _NO_ORIGIN.fullmatch(text):
        return values.INTEGER
    core = _match(_DECORATED, text)[1]
    if core.startswith("c"):
        load = constant(core, 4, part)
        if isinstance(load.subscript, str):
            raise ValueError(text)
        return constant_at(load.bank, load.offset, 4)
    return register(core, part) or values.literal(0)


def constant(text: str, size: int, part: int) -> Constant:
    bank, subscript, offset = _match(_CONSTANT, text).groups()
    if int(bank, 16) not in (DRIVER_BANK, COMPILER_BANK, ADDRESS_BANK):
        raise Unresolved("it reads a __constant__ variable")
    start = int(offset or "0", 16) + 4 * part
    return Constant(int(bank, 16), operand(subscript or "RZ"), start, size, is_high=part == 1)


def constant_at(bank: int, offset: int, size: int) -> Value:
    if bank == ADDRESS_BANK:
        return values.total((), [values.origin(values.GLOBAL)])
    if bank != DRIVER_BANK or offset < PARAMETERS_START:
        is_dimension = bank == DRIVER_BANK and 0 <= offset < DIMENSIONS_END
        return values.INTEGER if is_dimension else values.FROM_MEMORY
    half = values.origin(1 << values.FIRST_PARAMETER_BIT + (offset - PARAMETERS_START) // 4)
    return half if size >= 4 else values.total((), [half])


def address(text: str) -> tuple[Sum, Sum]:
    """The low and the high half of a 64-bit address."""
    pairs = [each for each in _match(_ADDRESS, text).groups() if each]
    low, high = (Sum(tuple(operand(each, part) for each in pairs)) for part in (0, 1))
    return low, high


def _match(pattern: re.Pattern[str], text: str) -> re.Match[str]:
    found = pattern.fullmatch(text)
    if not found:
        raise ValueError(text)
    return found

"""One line of nvdisasm's text to an `Instruction`. What is not understood is refused."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from apex_gpu.services.scheduler.access import arithmetic, opcodes, operands, predicates, values
from apex_gpu.services.scheduler.access.instruction import (
    Address,
    Expression,
    Flow,
    Instruction,
    Operand,
    Sum,
)
from apex_gpu.services.scheduler.access.result import Unresolved

_LINE = re.compile(r"(?:@(\S+)\s+)?(\S*)\s*(.*)")
_ALL_PREDICATES = tuple(f"P{number}" for number in range(7))
_POSITION = re.compile(r"SR_(TID|CTAID)\.[XYZ]|SR_LANEID|SR_(EQ|LT|LE|GT|GE)MASK")
_NARROW_LOADS = {"U8", "S8", "U16", "S16"}
_WITHOUT_DATA = re.compile(r"\[|^B\d+$|^gsb\d$")


@lru_cache(maxsize=1 << 16)
def decode(line: str) -> Instruction:
    guard, opcode, rest = _LINE.findall(line.replace(".reuse", ""))[0]
    texts = [each.strip() for each in rest.split(",")] if rest else []
    try:
        instruction = _control(opcode, texts) or _operation(opcode, texts)
        if guard:
            return replace(instruction, guard=operands.condition(guard))
        return replace(instruction, relation=predicates.relation(opcode, texts))
    except (ValueError, LookupError) as error:
        raise Unresolved(opcodes.refusal(opcode)) from error


def _control(opcode: str, texts: list[str]) -> Instruction | None:
    match opcode, texts:
        case "BRA", [target]:
            return Instruction(flow=Flow.JUMP, target=int(target, 16))
        case "BRA" | "BRA.DIV" | "BRA.CONV" | "BRA.U" | "BRA.U.ANY" | "WARPSYNC.COLLECTIVE", _:
            return Instruction(flow=Flow.JUMP_OR_NEXT, target=int(texts[-1], 16))
        case "BRX", [_]:
            return Instruction(flow=Flow.JUMP_BY_TABLE)
        case "CALL.REL.NOINC", [target] if target.startswith("0x"):
            return Instruction(flow=Flow.CALL, target=int(target, 16))
        case "CALL.ABS.NOINC", [register]:
            return Instruction(flow=Flow.CALL_BY_REGISTER, target_register=register)
        case "RET.REL.NODEC", [operand]:
            register, origin = operand.split()
            return Instruction(flow=Flow.RETURN, target=int(origin, 16), target_register=register)
        case ("EXIT", []) | ("BPT.TRAP", _):
            return Instruction(flow=Flow.EXIT)
        case "EXIT", [_]:
            return Instruction()  # It has a second condition, so it may go on.
        case ("WARPSYNC" | "WARPSYNC.ALL" | "WARPSYNC.EXCLUSIVE", _) | ("CCTL.IVALL", []):
            return Instruction()
    if opcode.startswith("CALL"):
        raise Unresolved("it calls a function through a pointer")
    return None


def _operation(opcode: str, texts: list[str]) -> Instruction:
    name, *modifiers = opcode.split(".")
    # No instruction has a predicate result later than its third operand.
    leading = texts[: 2 if name.endswith("PLOP3") else 3]
    changed = tuple(each for each in leading if operands.PREDICATE.fullmatch(each))
    if name in opcodes.NO_RESULT:
        return Instruction(changed_predicates=_ALL_PREDICATES if name == "R2P" else changed)

    result_width, data_width = opcodes.widths(name, modifiers)
    is_global = name in opcodes.READS or name in opcodes.WRITES
    only_stores = name in opcodes.PRIVATE_STORES or (
        is_global and name not in opcodes.RETURNS_MEMORY
    )
    destination, sources = ("RZ", texts) if only_stores else _split_destination(texts)
    parts: Sequence[Expression]
    stored: tuple[Operand, ...] = ()
    if is_global or only_stores or name in opcodes.PRIVATE_LOADS:
        parts = [values.FROM_MEMORY] * result_width
        stored = _data([each for each in sources if not _WITHOUT_DATA.search(each)], data_width)
    elif name in opcodes.ARITHMETIC:
        parts = arithmetic.compute(name, set(modifiers), sources) or (
            [Sum(others=_data(sources, data_width))] * result_width
        )
    elif name in opcodes.CONSTANT_LOADS and set(modifiers) <= {"64", *_NARROW_LOADS}:
        size = 1 if _NARROW_LOADS.intersection(modifiers) else 4 * result_width
        (source,) = sources
        parts = [operands.constant(source, size, part) for part in range(result_width)]
    elif name in opcodes.SPECIAL_REGISTER_READS:
        parts = [_special_register(*sources)] * result_width
    else:
        raise ValueError(name)

    registers = (operands.register(destination, part) for part in range(len(parts)))
    return Instruction(
        results=tuple((each, part) for each, part in zip(registers, parts, strict=True) if each),
        changed_predicates=changed,
        address=_address(name, modifiers, texts) if is_global else None,
        stored=stored,
    )


def _split_destination(texts: list[str]) -> tuple[str, list[str]]:
    """The result's register comes first, or after one predicate."""
    for place, text in enumerate(texts[:2]):
        if operands.REGISTER.fullmatch(text):
            return text, texts[place + 1 :]
        if not operands.PREDICATE.fullmatch(text):
            break
    return "RZ", texts


def _data(texts: list[str], width: int) -> tuple[Operand, ...]:
    return tuple(operands.operand(text, part) for text in texts for part in range(width))


def _special_register(name: str) -> values.Value:
    if name == "SRZ":
        return values.literal(0)
    return values.INTEGER if _POSITION.fullmatch(name) else values.FROM_MEMORY


def _address(name: str, modifiers: list[str], texts: list[str]) -> Address:
    if "E" not in modifiers:
        raise ValueError("a 32-bit address")
    # An asynchronous copy names its place in shared memory first.
    (text,) = [each for each in texts if "[" in each][name == "LDGSTS" :]
    return Address(*operands.address(text), name in opcodes.READS, name in opcodes.WRITES)

"""An instruction, reduced to what it does to registers, memory and control."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from apex_gpu.services.scheduler.access.values import Value

# A register's name, or a value that is known from the instruction alone.
Operand = str | Value


class Condition(NamedTuple):
    predicate: str
    holds: bool


class Sum(NamedTuple):
    """The sum of `terms`, any function of `others`, and a product of `factors`."""

    terms: tuple[Operand, ...] = ()
    others: tuple[Operand, ...] = ()
    factors: tuple[Operand, ...] = ()


class Choice(NamedTuple):
    condition: Condition
    chosen: Operand
    otherwise: Operand


class Constant(NamedTuple):
    """Four bytes, or fewer, of a load of `size` bytes from a constant bank."""

    bank: int
    subscript: Operand
    offset: int
    size: int
    is_high: bool


Expression = Operand | Sum | Choice | Constant


# An opcode and the two operands that it compares.
Test = tuple[str, str, str]


class Comparison(NamedTuple):
    result: str
    test: Test


class Copy(NamedTuple):
    """A predicate's value goes to another predicate, or is saved alone in a register."""

    result: str
    source: Condition


class Address(NamedTuple):
    low: Sum
    high: Sum
    is_read: bool
    is_written: bool


class Flow(Enum):
    NEXT = auto()
    JUMP = auto()
    JUMP_OR_NEXT = auto()
    JUMP_BY_TABLE = auto()
    CALL = auto()
    CALL_BY_REGISTER = auto()
    RETURN = auto()
    EXIT = auto()


@dataclass(frozen=True, slots=True)
class Instruction:
    guard: Condition | None = None
    results: tuple[tuple[str, Expression], ...] = ()
    # It may list too many, but never too few.
    changed_predicates: tuple[str, ...] = ()
    relation: Comparison | Copy | None = None
    address: Address | None = None
    # Data that goes where the analysis cannot follow, and may come back as a loaded value.
    stored: tuple[Operand, ...] = ()
    flow: Flow = Flow.NEXT
    target: int | None = None
    target_register: str = ""

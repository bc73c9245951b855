"""Follows values along every path through a kernel, until nothing more changes."""

import heapq
from collections.abc import Iterator

from apex_gpu.services.scheduler.access import operands, values
from apex_gpu.services.scheduler.access.addresses import Use, summarise
from apex_gpu.services.scheduler.access.cubin import INSTRUCTION_BYTES, Kernel
from apex_gpu.services.scheduler.access.decode import decode
from apex_gpu.services.scheduler.access.disassembly import Listing
from apex_gpu.services.scheduler.access.instruction import (
    Choice,
    Comparison,
    Condition,
    Constant,
    Expression,
    Flow,
    Instruction,
    Sum,
)
from apex_gpu.services.scheduler.access.registers import Registers
from apex_gpu.services.scheduler.access.result import Barrier, Result, Unresolved
from apex_gpu.services.scheduler.access.values import Value

MAX_STEPS = 1_000_000
_LOST = "it jumps to a place that is known only when it runs"

# The return points of the calls in progress, then the instruction's number. A subroutine is
# followed once for each caller, or one caller's registers would leak into another's.
Place = tuple[int, ...]


def analyse(kernel: Kernel, listing: Listing) -> Result:
    try:
        walk = _Walk(kernel, listing)
        walk.run()
        return summarise(walk.uses.values(), walk.stored, kernel.parameter_bytes)
    except Unresolved as error:
        return Barrier(str(error))


class _Walk:
    def __init__(self, kernel: Kernel, listing: Listing) -> None:
        self._kernel = kernel
        self._start = listing.start
        self._code = [decode(line) for line in listing.lines]
        self._joins = {self._number(each.target) for each in self._code if each.target is not None}
        self._joins.update(*kernel.jump_tables.values())
        self._steps = 0
        # By block and instruction. A block's last run covers its own earlier runs only.
        self.uses: dict[tuple[Place, int], Use] = {}
        self.stored = 0

    def run(self) -> None:
        entries: dict[Place, Registers] = {(0,): Registers()}
        # Lowest first, so that a block usually runs after all the blocks that lead to it.
        queue: list[tuple[Place, Place]] = [((0,), (0,))]
        waiting: set[Place] = set()
        while queue:
            _, place = heapq.heappop(queue)
            waiting.discard(place)
            for successor, registers in self._run_block(place, entries[place].copy()):
                known = entries.setdefault(successor, registers)
                if (known is registers or known.absorb(registers)) and successor not in waiting:
                    waiting.add(successor)
                    order = (*(each - 1 for each in successor[:-1]), successor[-1])
                    heapq.heappush(queue, (order, successor))

    def _run_block(self, place: Place, registers: Registers) -> Iterator[tuple[Place, Registers]]:
        calls, number = place[:-1], place[-1]
        while True:
            self._steps += 1
            if self._steps > MAX_STEPS:
                raise Unresolved("its control flow is too involved to follow")
            if not 0 <= number < len(self._code):
                raise Unresolved(_LOST)
            instruction = self._code[number]
            guard = instruction.guard
            if instruction.flow is Flow.NEXT:
                self._execute(instruction, (place, number), registers)
            else:
                for target in self._targets(instruction, calls, number, registers):
                    yield target, registers.copy(guard)
                if instruction.flow is not Flow.JUMP_OR_NEXT:
                    if not guard:
                        return
                    registers = registers.copy(_opposite(guard))
            number += 1
            if number in self._joins:
                yield (*calls, number), registers
                return

    def _targets(
        self, instruction: Instruction, calls: Place, number: int, registers: Registers
    ) -> list[Place]:
        held = registers.read(instruction.target_register, instruction.guard).literal
        if instruction.flow is Flow.EXIT:
            return []
        if instruction.flow is Flow.CALL_BY_REGISTER:
            if held != values.ASSERT_HANDLER:
                raise Unresolved("it calls a function outside its own code, such as printf")
            return []  # A failed assertion ends the context, and every result with it.
        if instruction.target is None:
            if number not in self._kernel.jump_tables:
                raise Unresolved(_LOST)
            return [(*calls, target) for target in self._kernel.jump_tables[number]]
        if instruction.flow is Flow.RETURN:
            if held is None or held == values.ASSERT_HANDLER:
                raise Unresolved(_LOST)
            back = self._number(instruction.target + held)
            return [(*(calls[: calls.index(back)] if back in calls else calls), back)]
        # A long jump is also written as a call, which a loop makes again and again.
        if instruction.flow is Flow.CALL and number + 1 not in calls:
            calls = (*calls, number + 1)
        return [(*calls, self._number(instruction.target))]

    def _number(self, address: int) -> int:
        number, misalignment = divmod(address - self._start, INSTRUCTION_BYTES)
        if misalignment:
            raise Unresolved(_LOST)
        return number

    def _execute(
        self, instruction: Instruction, site: tuple[Place, int], registers: Registers
    ) -> None:
        guard = instruction.guard
        if address := instruction.address:
            low = self._evaluate(address.low, registers, guard)
            high = self._evaluate(address.high, registers, guard)
            self.uses[site] = Use(low, high, address.is_read, address.is_written)
        for operand in instruction.stored:
            self.stored |= registers.read(operand, guard).mixed
        relation = instruction.relation
        fact = registers.known_fact(relation) if relation else None
        # All parts are computed first, as a result may overwrite an operand.
        results = [self._evaluate(each, registers, guard) for _, each in instruction.results]
        for (name, expression), value in zip(instruction.results, results, strict=True):
            if guard:
                registers.write_if(guard, name, value, registers.read(name, _opposite(guard)))
            elif isinstance(expression, Choice):
                registers.write_if(expression.condition, name, *_sides(expression, registers))
            elif isinstance(expression, str) and len(results) == 1:
                registers.move(name, expression)
            else:
                registers.write(name, value)
        for predicate in instruction.changed_predicates:
            registers.forget(predicate)
        if isinstance(relation, Comparison):
            fact = fact or registers.new_fact(site[1])
            registers.learn(relation.test, fact)
        if relation and fact:
            registers.learn(relation.result, fact)
        elif instruction.changed_predicates:
            registers.learn(instruction.changed_predicates[0], registers.new_fact(site[1]))

    def _evaluate(self, what: Expression, registers: Registers, given: Condition | None) -> Value:
        if isinstance(what, Sum):
            return values.total(*([registers.read(each, given) for each in part] for part in what))
        if isinstance(what, Choice):
            return values.either(
                registers.read(what.chosen, given), registers.read(what.otherwise, given)
            )
        if isinstance(what, Constant):
            return self._load(what, registers.read(what.subscript, given))
        return registers.read(what, given)

    def _load(self, load: Constant, subscript: Value) -> Value:
        if subscript.literal is not None:
            offset = (load.offset + subscript.literal) & 0xFFFF
            value = operands.constant_at(load.bank, offset, load.size)
            if load.bank == operands.ADDRESS_BANK and offset in self._kernel.assert_handlers:
                return value._replace(literal=values.ASSERT_HANDLER)
            return value
        if load.bank == operands.ADDRESS_BANK:
            return operands.constant_at(load.bank, load.offset, load.size)
        if load.bank != operands.DRIVER_BANK:
            return values.FROM_MEMORY
        if load.size == 8:
            return values.origin(values.INDEXED_HIGH if load.is_high else values.INDEXED_LOW)
        return Value(0, values.INDEXED_FIELD | values.DISGUISED, values.NO_BASE)


def _opposite(condition: Condition) -> Condition:
    return Condition(condition.predicate, not condition.holds)


def _sides(choice: Choice, registers: Registers) -> tuple[Value, Value]:
    return (
        registers.read(choice.chosen, choice.condition),
        registers.read(choice.otherwise, _opposite(choice.condition)),
    )

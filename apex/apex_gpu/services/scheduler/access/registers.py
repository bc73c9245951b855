"""What is known about one thread's registers at one point in a kernel."""

from __future__ import annotations

from apex_gpu.services.scheduler.access.instruction import (
    Comparison,
    Condition,
    Copy,
    Operand,
    Test,
)
from apex_gpu.services.scheduler.access.values import UNWRITTEN, Value, either


class Registers:
    """Compilers reuse a register under a guard: `@P0 LDC R2, pointer`, then `@P0 LDG [R2]`.

    So a register written under a guard keeps a value for each of the guard's states. Compilers
    also copy, save and recompute predicates, so the states belong to a *fact*: the value that one
    instruction last gave its predicate. A predicate with no known fact stands for itself.
    """

    def __init__(self) -> None:
        self._values: dict[str, Value] = {}
        self._cases: dict[str, dict[str, tuple[Value, Value]]] = {}
        # The fact that a predicate holds, that a register has saved, or that a test would yield.
        self._facts: dict[str | Test, Condition] = {}

    def copy(self, given: Condition | None = None) -> Registers:
        """The registers of just those threads that meet a condition."""
        copied = Registers()
        copied._values, copied._facts = dict(self._values), dict(self._facts)
        in_use = {fact.predicate for fact in self._facts.values()}
        copied._cases = {
            fact: dict(cases)
            for fact, cases in self._cases.items()
            if cases and (fact in in_use or not fact.isdigit())
        }
        if given:
            fact, holds = self._fact(given)
            cases = copied._cases.get(fact, {})
            for name, case in cases.items():
                value = copied._values[name] = case[holds]
                cases[name] = (UNWRITTEN, value) if holds else (value, UNWRITTEN)
        return copied

    def read(self, operand: Operand, given: Condition | None = None) -> Value:
        if not isinstance(operand, str):
            return operand
        if given:
            fact, holds = self._fact(given)
            if case := self._cases.get(fact, {}).get(operand):
                return case[holds]
        return self._values.get(operand, UNWRITTEN)

    def write(self, name: str, value: Value) -> None:
        self._values[name] = value
        for cases in self._cases.values():
            cases.pop(name, None)
        self._facts.pop(name, None)
        for test in [each for each in self._facts if isinstance(each, tuple) and name in each]:
            del self._facts[test]

    def move(self, name: str, source: str) -> None:
        inherited = [(cases, cases[source]) for cases in self._cases.values() if source in cases]
        self.write(name, self.read(source))
        # A uniform register may get another thread's value, whose facts differ.
        if not name.startswith("U"):
            for cases, case in inherited:
                cases[name] = case

    def write_if(self, condition: Condition, name: str, value: Value, otherwise: Value) -> None:
        fact, holds = self._fact(condition)
        self.write(name, either(value, otherwise))
        # A uniform register is the whole warp's: it changes if any thread's predicate holds.
        if condition.predicate.startswith("U") or not name.startswith("U"):
            case = (otherwise, value) if holds else (value, otherwise)
            self._cases.setdefault(fact, {})[name] = case

    def forget(self, predicate: str) -> None:
        self._cases.pop(predicate, None)
        self._facts.pop(predicate, None)

    def known_fact(self, relation: Comparison | Copy) -> Condition | None:
        if isinstance(relation, Copy):
            is_known = relation.source.predicate in self._facts
            return self._fact(relation.source) if is_known else None
        opcode, left, right = relation.test
        is_restored = opcode == "ISETP.NE.AND" and right == "RZ" and left in self._facts
        return self._facts.get(left if is_restored else relation.test)

    def new_fact(self, instruction: int) -> Condition:
        """In a loop, this replaces the fact that the same instruction made before."""
        fact = str(instruction)
        self._cases.pop(fact, None)
        self._facts = {name: each for name, each in self._facts.items() if each.predicate != fact}
        return Condition(fact, True)

    def learn(self, holder: str | Test, fact: Condition) -> None:
        self._facts[holder] = fact

    def absorb(self, other: Registers) -> bool:
        """Widens these to cover another path's too. Returns whether anything changed."""
        shared = dict(self._facts.items() & other._facts.items())
        changed = len(shared) != len(self._facts)
        for fact, cases in self._cases.items():
            when_false, when_true = Condition(fact, False), Condition(fact, True)
            for name, old in cases.items():
                cases[name] = (
                    either(old[False], other.read(name, when_false)),
                    either(old[True], other.read(name, when_true)),
                )
                changed |= cases[name] != old
        self._facts = shared
        for name, value in other._values.items():
            known = self._values.get(name, UNWRITTEN)
            if known is not value and (wider := either(known, value)) != known:
                self._values[name] = wider
                changed = True
        return changed

    def _fact(self, condition: Condition) -> Condition:
        fact = self._facts.get(condition.predicate)
        return Condition(fact.predicate, fact.holds == condition.holds) if fact else condition

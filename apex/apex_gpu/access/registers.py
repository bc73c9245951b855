"""What is known about one thread's registers at one point in a kernel."""

from __future__ import annotations

from apex_gpu.access.instruction import Condition, Operand
from apex_gpu.access.values import UNWRITTEN, Value, either


class Registers:
    """Compilers reuse a register under a guard: `@P0 LDC R2, pointer`, then `@P0 LDG [R2]`.

    So until a predicate changes, registers written under it keep a value for each of its states.
    """

    def __init__(self) -> None:
        self._values: dict[str, Value] = {}
        self._cases: dict[str, dict[str, tuple[Value, Value]]] = {}

    def copy(self, given: Condition | None = None) -> Registers:
        """The registers of just those threads that meet a condition."""
        twin = Registers()
        twin._values = dict(self._values)
        twin._cases = {predicate: dict(cases) for predicate, cases in self._cases.items() if cases}
        if given:
            cases = twin._cases.get(given.predicate, {})
            for name, case in cases.items():
                value = twin._values[name] = case[given.holds]
                cases[name] = (UNWRITTEN, value) if given.holds else (value, UNWRITTEN)
        return twin

    def read(self, operand: Operand, given: Condition | None = None) -> Value:
        if not isinstance(operand, str):
            return operand
        if given and (case := self._cases.get(given.predicate, {}).get(operand)):
            return case[given.holds]
        return self._values.get(operand, UNWRITTEN)

    def write(self, name: str, value: Value) -> None:
        self._values[name] = value
        for cases in self._cases.values():
            cases.pop(name, None)

    def write_if(self, condition: Condition, name: str, value: Value, otherwise: Value) -> None:
        self.write(name, either(value, otherwise))
        # A uniform register is the whole warp's: it changes if any thread's predicate holds.
        if condition.predicate.startswith("U") or not name.startswith("U"):
            case = (otherwise, value) if condition.holds else (value, otherwise)
            self._cases.setdefault(condition.predicate, {})[name] = case

    def forget(self, predicate: str) -> None:
        self._cases.pop(predicate, None)

    def absorb(self, other: Registers) -> bool:
        """Widens these to cover another path's too. Returns whether anything changed."""
        changed = False
        for predicate, cases in self._cases.items():
            when_false, when_true = Condition(predicate, False), Condition(predicate, True)
            for name, old in cases.items():
                cases[name] = (
                    either(old[False], other.read(name, when_false)),
                    either(old[True], other.read(name, when_true)),
                )
                changed |= cases[name] != old
        for name, value in other._values.items():
            known = self._values.get(name, UNWRITTEN)
            if known is not value and (wider := either(known, value)) != known:
                self._values[name] = wider
                changed = True
        return changed

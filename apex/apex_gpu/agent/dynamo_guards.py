"""Dynamo's guards, and those that it forgets: on what a call finds missing, and on some values."""

import contextlib
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch._dynamo import guards, symbolic_convert
from torch._dynamo.variables import PythonModuleVariable

# An instruction that raises has its object among so many values on top of the stack.
OPERANDS = 4


class Guards(guards.CheckFunctionManager):
    def __init__(self, *arguments: Any) -> None:
        self.is_stale = False
        self.kinds: set[type] = set()
        super().__init__(*arguments)

    def id_ref(self, obj: object, obj_str: str) -> Any:
        self.kinds.add(obj if isinstance(obj, type) else type(obj))
        return super().id_ref(obj, obj_str)

    def invalidate(self, obj_str: str) -> None:
        """An object that is guarded by its id has died, and another may get that id."""
        self.is_stale = True


def guard_on(builder: Any, guard: Any, describe: Callable[[Any], object]) -> None:
    expected = describe(builder.get(guard))
    builder.get_guard_manager(guard).add_lambda_guard(
        lambda value: describe(value) == expected, [describe.__name__], guard.user_stack
    )


def entry_count(value: Any) -> int:
    """Of a dictionary's keys, or of an object's attributes."""
    if isinstance(value, dict):
        return len(value)
    attributes = getattr(value, "__dict__", {})
    count = len(attributes) + sum(hasattr(value, x) for x in getattr(type(value), "__slots__", ()))
    if isinstance(value, torch.nn.Module):
        count += sum(len(attributes[name]) for name in ("_parameters", "_buffers", "_modules"))
    return count


def guard_entry_count(builder: Any, guard: Any) -> None:
    guard_on(builder, guard, entry_count)


def equality_misleads(value: Any) -> bool:
    """Zero equals minus zero, and Dynamo compares a list inside a tuple with itself."""
    if type(value) is tuple:
        return any(type(each) in (list, set, dict) or equality_misleads(each) for each in value)
    return type(value) is float and value == 0


class MissingNames:
    """Names that a call did not find in a module or its globals, and that must not appear."""

    def __init__(self) -> None:
        self.names: dict[tuple[int, str], dict[str, Any]] = {}

    def note(self, namespace: dict[str, Any], name: str) -> None:
        if name not in namespace:
            self.names[id(namespace), name] = namespace

    def are_still_missing(self) -> bool:
        return not any([name in namespace for (_, name), namespace in self.names.items()])


@contextlib.contextmanager
def guarding_more(missing: MissingNames) -> Iterator[None]:
    translator_class = symbolic_convert.InstructionTranslatorBase
    step, handle = translator_class.step, translator_class.exception_handler
    equals, has_attribute = guards.GuardBuilder.EQUALS_MATCH, PythonModuleVariable.call_obj_hasattr

    def noting_step(translator: Any) -> Any:
        translator.operands = translator.stack[-OPERANDS:]
        result = step(translator)
        if translator.current_instruction.opname == "LOAD_GLOBAL":
            missing.note(translator.f_globals, translator.current_instruction.argval)
        return result

    def guarding_handler(translator: Any, *arguments: Any) -> Any:
        """A KeyError or an AttributeError is not raised again once the entry has been added."""
        for operand in translator.operands:
            source = vars(operand).get("obj", operand).source
            if source and isinstance(getattr(operand, "value", None), types.ModuleType):
                missing.note(vars(operand.value), translator.current_instruction.argval)
            elif source:
                guards.install_guard(source.make_guard(guard_entry_count))
        return handle(translator, *arguments)

    @functools.wraps(equals)
    def exactly_equals(builder: Any, guard: Any, *arguments: Any, **options: Any) -> None:
        equals(builder, guard, *arguments, **options)
        if equality_misleads(builder.get(guard)):
            guard_on(builder, guard, repr)

    def noting_has_attribute(module: Any, translator: Any, name: str) -> Any:
        missing.note(vars(module.value), name)
        return has_attribute(module, translator, name)

    with (
        mock.patch.multiple(translator_class, step=noting_step, exception_handler=guarding_handler),
        # It takes the standard library's globals to be constant, and os.environ is one.
        mock.patch.object(symbolic_convert, "is_stdlib", lambda module: False),
        mock.patch.object(guards.GuardBuilder, "EQUALS_MATCH", exactly_equals),
        mock.patch.object(PythonModuleVariable, "call_obj_hasattr", noting_has_attribute),
    ):
        yield

"""Code that takes a function's place and passes each call on, with the same signature."""

import inspect
import types
from typing import Any

PLACEHOLDER = "the target"


class Target:
    """What a trampoline calls."""


def is_trampoline(code: types.CodeType) -> bool:
    return any(isinstance(each, Target) for each in code.co_consts)


class Signature:
    def __init__(self, code: types.CodeType) -> None:
        self.code = code
        names = iter(code.co_varnames)
        self.positional = [next(names) for _ in range(code.co_argcount)]
        self.keywords = [next(names) for _ in range(code.co_kwonlyargcount)]
        self.more_positional = next(names) if code.co_flags & inspect.CO_VARARGS else ""
        self.more_keywords = next(names) if code.co_flags & inspect.CO_VARKEYWORDS else ""

    def trampoline(self, target: Target) -> types.CodeType:
        code = self.code
        star = [f"*{self.more_positional}"] if self.more_positional else []
        stars = [f"**{self.more_keywords}"] if self.more_keywords else []
        parameters = [*self.positional, *(star or ["*"] * bool(self.keywords))]
        if code.co_posonlyargcount:
            parameters.insert(code.co_posonlyargcount, "/")
        parameters += [*self.keywords, *stars]
        arguments = [*self.positional, *star, *(f"{x}={x}" for x in self.keywords), *stars]
        free = ", ".join(code.co_freevars)
        # A function's code can be replaced only by code with as many free variables.
        source = (
            f"def outer({free}):\n"
            f" def inner({', '.join(parameters)}): "
            f"return ({PLACEHOLDER!r} if True else ({free})).__call__({', '.join(arguments)})\n"
            " return inner"
        )
        namespace: dict[str, Any] = {}
        exec(source, namespace)
        made: types.CodeType = namespace["outer"](*code.co_freevars).__code__
        names = {name: getattr(code, name) for name in dir(code) if name.endswith("name")}
        return made.replace(
            co_consts=tuple(target if each == PLACEHOLDER else each for each in made.co_consts),
            co_firstlineno=code.co_firstlineno,
            **names,
        )

    def variables(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The function's local variables as it starts, given what its trampoline passed on."""
        variables = dict(zip(self.positional, args, strict=False))
        if self.more_positional:
            variables[self.more_positional] = args[len(self.positional) :]
        if self.more_keywords:
            rest = variables[self.more_keywords] = dict(kwargs)
            variables.update({name: rest.pop(name) for name in self.keywords})
        else:
            variables.update(kwargs)
        for name, cell in zip(self.code.co_freevars, function.__closure__ or (), strict=True):
            try:
                variables[name] = cell.cell_contents
            except ValueError:
                continue
        return variables

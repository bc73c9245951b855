"""Turns JSON that anybody may have written back into the dataclasses that it was made from."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, get_args, get_origin

# All that APEX measures is smaller, and no product of a few such numbers overflows a float.
NUMBER_LIMIT = 2**64
BAD_JSON = (ValueError, TypeError, RecursionError)


def rebuild(kind: Any, stored: Any) -> Any:
    """Makes a value of the annotated type, or raises one of BAD_JSON.

    Keys that a later release added to a dataclass are passed over.
    """
    return _builder(kind)(stored)


def _of_type(stored: Any, *kinds: type) -> Any:
    if type(stored) not in kinds:
        raise TypeError(f"expected {kinds[0].__name__}")
    return stored


def _number(stored: Any, *kinds: type) -> Any:
    if not abs(_of_type(stored, *kinds)) < NUMBER_LIMIT:
        raise ValueError("not a usable number")
    return stored


def _integers(stored: Any) -> Any:
    """In bulk, as a recording is mostly these."""
    if not set(map(type, stored)) <= {int}:
        raise TypeError("expected integers")
    _number(min(stored, default=0), int)
    _number(max(stored, default=0), int)
    return stored


def _text(stored: Any) -> Any:
    _of_type(stored, str).encode()  # JSON can spell half a character, which cannot be written out.
    return stored


@cache
def _builder(kind: Any) -> Callable[[Any], Any]:
    if is_dataclass(kind) and isinstance(kind, type):
        types: dict[str, Any] = {field.name: field.type for field in fields(kind)}
        builders = {name: _builder(each) for name, each in types.items()}
        return lambda stored: kind(
            **{
                key: builders[key](value)
                for key, value in _of_type(stored, dict).items()
                if key in builders
            }
        )
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType:
        present = _builder(arguments[0])
        return lambda stored: None if stored is None else present(stored)
    if origin in (list, dict):
        item = _builder(arguments[-1])
        items = _integers if arguments[-1] is int else lambda stored: list(map(item, stored))
        if origin is list:
            return lambda stored: items(_of_type(stored, list))
        return lambda stored: _mapping(_of_type(stored, dict), items)
    if kind in (int, float):
        return lambda stored: kind(_number(stored, kind, int))
    return _text if kind is str else lambda stored: _of_type(stored, kind)


def _mapping(stored: dict[str, Any], items: Callable[[Any], Any]) -> dict[str, Any]:
    _text("".join(stored))
    return dict(zip(stored, items(stored.values()), strict=True))

"""The comma lists with which users choose what to measure."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from apex_gpu.errors import ApexError

Item = TypeVar("Item")


def select(
    wanted: str,
    items: Sequence[Item],
    noun: str,
    names_of: Callable[[Any], Sequence[str]] = lambda item: [item.name],
) -> list[Item]:
    """In the order named, and each once. `all` names every item."""
    chosen: list[Item] = []
    for name in map(str.strip, wanted.split(",")):
        if not (matches := [each for each in items if name in ("all", *names_of(each))]):
            known = dict.fromkeys(name for each in items for name in names_of(each))
            raise ApexError(f"no {noun} is called '{name}': choose from {', '.join(known)}")
        chosen += [each for each in matches if each not in chosen]
    return chosen

"""Guards what Dynamo takes to be constant: methods, PyTorch's functions, and global hooks."""

import gc
import types
from collections.abc import Iterable
from typing import Any

import torch

from . import private


def namespace_of(kind: type) -> dict[Any, Any]:
    """The dictionary behind the read-only view."""
    (namespace,) = gc.get_referents(vars(kind))
    assert isinstance(namespace, dict)
    return namespace


def behaviour_in(namespace: dict[Any, Any]) -> dict[Any, Any]:
    return {
        name: value
        for name, value in list(namespace.items())
        if callable(value) or hasattr(type(value), "__get__")
    }


class Definitions:
    def __init__(self, kinds: Iterable[type], inlined: set[types.CodeType]) -> None:
        classes = {base for kind in (*kinds, torch.Tensor) for base in kind.__mro__}
        # In these a new entry changes what a call does. In a module it does not.
        self.closed = [*map(namespace_of, classes), *private.global_module_hooks()]
        self.namespaces = [*self.closed, vars(torch), vars(torch.nn.functional)]
        self.behaviour = list(map(behaviour_in, self.namespaces))
        self.versions = list(map(private.dict_version, self.namespaces))
        self.methods = [
            value
            for namespace in self.closed
            for value in namespace.values()
            if type(value) is types.FunctionType and value.__code__ in inlined
        ]
        self.codes = [method.__code__ for method in self.methods]

    def are_unchanged(self) -> bool:
        versions = list(map(private.dict_version, self.namespaces))
        if versions != self.versions:
            for index, (namespace, before) in enumerate(
                zip(self.namespaces, self.behaviour, strict=True)
            ):
                now = behaviour_in(namespace)
                has_more = index < len(self.closed) and len(now) > len(before)
                if has_more or any(now.get(name) is not value for name, value in before.items()):
                    return False
            self.versions = versions
        return [method.__code__ for method in self.methods] == self.codes

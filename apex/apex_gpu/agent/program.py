"""The operations of a traced call, and how to run them."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from torch.fx.node import map_arg

from . import private
from .errors import Refused

Node = Any
# Their functions have no effect but on tensors. Any other Python would be skipped by a replay.
KNOWN_PACKAGES = {"torch", "_operator", "operator", "builtins", "math", "einops"}
# These see where a tensor lies in its storage, which differs for a graph's copy.
NEED_REAL_STORAGE = {"as_strided", "as_strided_", "data_ptr", "storage_offset", "set_", "resize_"}


def place_of(node: Node) -> str:
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    return ":".join(frames[-1]) if frames else ""


def name_of(node: Node) -> str:
    return str(getattr(node.target, "__name__", node.target))


def is_replayable(node: Node) -> bool:
    if name_of(node) in NEED_REAL_STORAGE or isinstance(node.target, private.HigherOrderOperator):
        return False
    module = getattr(node.target, "__module__", None) or "torch"
    if re.search("stream|event|synchronize", f"{module}.{name_of(node)}", re.IGNORECASE):
        return False
    package = module.partition(".")[0]
    return node.op == "call_method" or (node.op == "call_function" and package in KNOWN_PACKAGES)


class Program:
    def __init__(
        self,
        graph: Any,
        in_modules: set[int],
        without_tensors: set[Node],
        sizes_used: dict[Node, set[int]],
    ) -> None:
        self.without_tensors = without_tensors
        *nodes, self.output = graph.nodes
        self.inputs = [node for node in nodes if node.op == "placeholder"]
        self.operations = [node for node in nodes if node.op != "placeholder"]
        # Positions of inputs: those that modules hold, and the dynamic sizes of each node's value.
        self.in_modules = in_modules
        self.sizes_used = sizes_used
        # Results that turn out to be inputs, as of a `.to()` that has nothing to do.
        self.returned_inputs: dict[int, int] = {}
        self.places = {node: place_of(node) for node in self.operations}
        last_user = {used: node for node in graph.nodes for used in (node, *node.all_input_nodes)}
        self.last_used_by: dict[Node, list[Node]] = {node: [] for node in graph.nodes}
        for used, node in last_user.items():
            self.last_used_by[node].append(used)
            # It refers to the program's tensors, and would keep them alive.
            used.meta = {}
        for node in self.operations:
            if not is_replayable(node):
                raise Refused(f"it calls {name_of(node)}", self.places[node])

    def bind(self, inputs: Sequence[Any]) -> dict[Node, Any]:
        return dict(zip(self.inputs, inputs, strict=True))

    def results(self, values: dict[Node, Any]) -> list[Any]:
        results = list(map_arg(self.output.args[0], values.__getitem__))
        for index in self.returned_inputs:
            results[index] = None
        return results

    def run_nodes(
        self,
        nodes: Iterable[Node],
        values: dict[Node, Any],
        before: Callable[[Node], object] | None = None,
    ) -> None:
        for node in nodes:
            args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
            if before:
                before(node)
            if node.op == "call_method":
                values[node] = getattr(args[0], node.target)(*args[1:], **kwargs)
            else:
                values[node] = node.target(*args, **kwargs)
            for used in self.last_used_by[node]:
                del values[used]

    def run(
        self, inputs: Sequence[Any], before: Callable[[Node], object] | None = None
    ) -> list[Any]:
        values = self.bind(inputs)
        self.run_nodes(self.operations, values, before)
        return self.results(values)

"""Reads autograd's graph, here called history to tell it from CUDA's and Dynamo's."""

import collections
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import torch

from . import private
from .tensors import Tensor

Node = Any
CAST = "ToCopyBackward0"


class Use(NamedTuple):
    """`user` sends its gradient number `slot` to a node, for that node's result `result`."""

    user: Node | None  # None for the tensor that backward() was called on
    slot: int
    result: int


Uses = dict[Node, list[Use]]


def edge_of(root: Any) -> tuple[Node, int]:
    edge = torch.autograd.graph.get_gradient_edge(root) if torch.is_tensor(root) else root
    return edge.node, edge.output_nr


def uses_from(roots: Sequence[Any]) -> Uses:
    """Every node that a backward pass from these tensors can reach."""
    uses: Uses = collections.defaultdict(list)
    for slot, root in enumerate(roots):
        if getattr(root, "requires_grad", True):
            node, result = edge_of(root)
            uses[node].append(Use(None, slot, result))
    waiting = list(uses)
    while waiting:
        user = waiting.pop()
        for slot, (node, result) in enumerate(user.next_functions):
            if node is not None:
                if node not in uses and type(node) is not private.AccumulateGrad:
                    waiting.append(node)
                uses[node].append(Use(user, slot, result))
    return dict(uses)


def edge_id(node: Node, result: int) -> Hashable:
    """Names an edge without keeping it alive."""
    if type(node) is private.AccumulateGrad:
        return id(node.variable)
    return private.sequence_number(node), result


def tensor_id(tensor: Tensor) -> Hashable:
    return id(tensor) if tensor.is_leaf else edge_id(tensor.grad_fn, tensor.output_nr)


class CallHistory:
    """The nodes that one run of a call makes. Create it before the run, and `close` it after."""

    def __init__(self, inputs: Sequence[Any]) -> None:
        self.positions = {
            tensor_id(each): position
            for position, each in enumerate(inputs)
            if getattr(each, "requires_grad", False)
        }
        self.start = self.end = private.next_sequence_number()

    def close(self) -> None:
        self.end = private.next_sequence_number()

    def made(self, node: Node) -> bool:
        return node is not None and self.start <= private.sequence_number(node) < self.end

    def nodes_under(self, tops: Iterable[Node]) -> list[Node]:
        """In the order in which autograd runs them."""
        found = set()
        waiting = list(tops)
        while waiting:
            node = waiting.pop()
            if node not in found and self.made(node):
                found.add(node)
                waiting += [each for each, _ in node.next_functions]
        return sorted(found, key=private.sequence_number, reverse=True)

    def outline(self, nodes: list[Node]) -> list[Hashable]:
        """Equal for two runs only if they add their gradients up in the same order."""
        ranks = {node: rank for rank, node in enumerate(nodes)}

        def name(node: Node, result: int) -> Hashable:
            if node is None or node in ranks:
                return ranks.get(node), result
            return self.positions.get(edge_id(node, result), "outside")

        return [(node.name(), *(name(*edge) for edge in node.next_functions)) for node in nodes]

    def input_uses(self, nodes: list[Node]) -> dict[int, list[tuple[Node, int]]]:
        """For each input's position, the nodes and slots that send it a gradient, in order."""
        uses = collections.defaultdict(list)
        for user in nodes:
            for slot, (node, result) in enumerate(user.next_functions):
                if node is not None and not self.made(node):
                    uses[self.positions[edge_id(node, result)]].append((user, slot))
        return dict(uses)


def divert(user: Node, slot: int, take: Callable[[Tensor], object]) -> Any:
    """Hands one of a node's gradients to `take`, and not to the next node. Returns a handle."""

    def hook(gradients: tuple[Tensor, ...], _: Any) -> tuple[Tensor, ...]:
        take(gradients[slot])
        return (*gradients[:slot], None, *gradients[slot + 1 :])

    return user.register_hook(hook)


class Run:
    """One run of a program on aliases of its inputs, and the gradients for those."""

    def __init__(self, aliases: list[Any], run: Callable[[list[Any]], list[Any]]) -> None:
        self.aliases = aliases
        self.history = CallHistory(aliases)
        self.results = run(aliases)
        self.history.close()
        self.differentiable = [
            index for index, each in enumerate(self.results) if getattr(each, "grad_fn", None)
        ]
        self.uses = self.history.input_uses(self.nodes_under(self.differentiable))

    def nodes_under(self, results: Iterable[int]) -> list[Node]:
        return self.history.nodes_under(self.results[index].grad_fn for index in results)

    def edges(self, apart: set[int]) -> list[int]:
        """The position of the input that each gradient is for. Those `apart` get one a use."""
        return [i for i, uses in self.uses.items() for _ in (uses if i in apart else range(1))]

    def gradients(self, given: dict[int, Tensor], apart: set[int]) -> list[Tensor]:
        """In the order of `edges`."""
        parts: dict[tuple[Node, int], Tensor] = {}
        handles = [
            divert(*use, lambda gradient, use=use: parts.update({use: gradient}))  # type: ignore[misc]
            for position in apart
            for use in self.uses[position]
        ]
        sums = torch.autograd.grad(
            [self.results[index] for index in given],
            [self.aliases[position] for position in self.uses],
            list(given.values()),
            allow_unused=True,
        )
        for handle in handles:
            handle.remove()
        return [
            gradient
            for (position, uses), total in zip(self.uses.items(), sums, strict=True)
            for gradient in (map(parts.get, uses) if position in apart else [total])
        ]


class Wiring:
    """How the one node that stands for a run is connected. Slots index its edges."""

    def __init__(self, run: Run, inputs: Sequence[Any], apart: set[int]) -> None:
        self.differentiable, self.apart = run.differentiable, apart
        self.edges = run.edges(apart)
        self.weights = [position for position in run.uses if inputs[position].is_leaf]
        summed = {position for position, uses in run.uses.items() if len(uses) > 1} - apart
        cast = {i for i in self.weights if any(user.name() == CAST for user, _ in run.uses[i])}
        self.summed_slots = [slot for slot, each in enumerate(self.edges) if each in summed]
        self.cast_slots = {slot for slot, each in enumerate(self.edges) if each in cast}
        # A loss is the result that programs print, with the name of its node.
        shown = min((run.results[i] for i in run.differentiable), key=torch.numel, default=None)
        self.node_name = "" if shown is None else type(shown.grad_fn).__name__

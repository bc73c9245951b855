"""A backward pass that no graph fits, with eager's own nodes in eager's order.

Each replayed call in it runs again. Autograd cannot rewire an edge, so each gradient for a
replayed result is diverted, and a new root hands it to the recomputed result straight away. On one
thread autograd runs nodes by falling sequence number, so numbering them anew gives eager's sums.
"""

import collections
import math
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from . import private
from .history import CAST, CallHistory, Node, Uses, divert, edge_of, uses_from
from .replayed_call import ReplayedCall, ResultHooks, call_of, raise_as_eager_would
from .tensors import Tensor

if TYPE_CHECKING:
    from .engine import Engine, Request

Order = tuple[float, float]
UNUSED_INPUT = "One of the differentiated Tensors appears to not have been used in the graph."


class Recomputed:
    """Marks nodes that stand for earlier ones, and lives as long as they do."""

    KEY = "apex"

    def mark(self, node: Node, order: Order) -> None:
        node.metadata[self.KEY] = order, self

    @classmethod
    def order_of(cls, node: Node) -> Order | None:
        order: Order | None = node.metadata.get(cls.KEY, (None,))[0]
        return order


def order_of(node: Node) -> Order:
    return Recomputed.order_of(node) or (private.sequence_number(node), math.inf)


class HandOver(torch.autograd.Function):
    @staticmethod
    def forward(node: Node, gradients: list[Tensor], *targets: Tensor) -> Tensor:
        node.gradients = gradients
        return targets[0].new_zeros(())

    @staticmethod
    def backward(node: Node, _: Tensor) -> tuple[Tensor, ...]:
        gradients, node.gradients = node.gradients, None
        return None, *gradients


def retain_in(hooks: ResultHooks, result: int, gradients: tuple[Tensor, ...]) -> None:
    tensor, gradient = hooks.retaining_result(), gradients[result]
    if tensor is not None and gradient is not None:
        first = tensor.grad is None
        contiguous = torch.contiguous_format
        tensor.grad = gradient.clone(memory_format=contiguous) if first else tensor.grad + gradient


class EagerBackward:
    def __init__(self, engine: "Engine", request: "Request") -> None:
        self.engine = engine
        self.request = request
        self.mark = Recomputed()
        # For each node that gets no gradient, the tensor that does, for each of its results.
        self.targets: dict[Node, list[Tensor]] = {}

    def recompute(self, node: Node, call: ReplayedCall) -> None:
        raise_as_eager_would(node)
        inputs = call.old_inputs()
        history = CallHistory(inputs)
        results = call.run_again(inputs)
        history.close()
        call.recomputed = [results[index] for index in call.wiring.differentiable]
        call.finish()
        for each in history.nodes_under(result.grad_fn for result in call.recomputed):
            self.mark.mark(each, (private.sequence_number(node), private.sequence_number(each)))
        self.engine.recomputed.add(self.mark)
        for result, hooks in zip(call.recomputed, call.hooks, strict=True):
            if not hooks.are_attached:
                private.attach_hooks(result, hooks)
            result.grad_fn.register_prehook(partial(retain_in, hooks, result.output_nr))

    def merge_casts(self, uses: Uses, regions: set[Any]) -> None:
        """In one autocast region, eager casts each weight once, and sums before casting back."""
        casts = collections.defaultdict(list)
        for node in uses:
            source: Node = node.next_functions[0][0] if node.name() == CAST else None
            if type(source) is private.AccumulateGrad and source.variable.dtype == torch.float32:
                for region in regions:
                    if region.made(order_of(node)[0]):
                        casts[region, source, private.gradient_dtype(node)].append(node)
        for (region, source, dtype), nodes in casts.items():
            if len(nodes) > 1:
                key = id(source.variable)
                if key not in region.merged_casts:
                    region.merged_casts[key] = cast = source.variable.to(dtype)
                    self.mark.mark(cast.grad_fn, min(map(order_of, nodes)))
                cast = region.merged_casts[key]
                self.targets |= {each: [cast] for each in nodes if each is not cast.grad_fn}

    def find_nodes(self) -> Uses:
        roots = list(self.request.tensors)
        regions = set()
        for node in uses_from(roots):
            call = call_of(node)
            if call and call.inputs:
                self.recompute(node, call)
            if call and call.recomputed:
                self.targets[node] = call.recomputed
                roots += call.recomputed
                regions |= {call.region} - {None}
        self.merge_casts(uses_from(roots), regions)
        return uses_from(roots + [each[0] for each in self.targets.values()])

    def replaced(self, value: Any) -> Any:
        if not getattr(value, "requires_grad", True):
            return value
        node, result = edge_of(value)
        return self.targets[node][result] if node in self.targets else value

    def hand_over(self, uses: Uses, handles: list[Any]) -> dict[Tensor, Order]:
        """Returns the new roots, each with its place just after the node whose gradients it has."""
        diverted = collections.defaultdict(list)
        for node, targets in self.targets.items():
            for user, slot, result in uses.get(node, ()):
                if user is not None and user not in self.targets:
                    diverted[user].append((slot, targets[result]))
        roots = {}
        for user, edges in diverted.items():
            edges.sort(key=lambda edge: edge[0])
            gradients: list[Tensor] = [None] * len(edges)
            for index, (slot, _) in enumerate(edges):
                handles.append(divert(user, slot, partial(gradients.__setitem__, index)))
            roots[HandOver.apply(gradients, *(target for _, target in edges))] = order_of(user)
        return roots

    def run(self) -> Any:
        request, handles = self.request, list[Any]()
        if request.accumulate_grad:
            for each in filter(torch.is_tensor, request.inputs):
                each.retain_grad()
        with torch.enable_grad():
            uses = self.find_nodes()
            extra = self.hand_over(uses, handles)
        nodes = [node for node in uses if type(node) is not private.AccumulateGrad]
        numbers = {node: private.sequence_number(node) for node in nodes}
        places = {node: (order_of(node), 1) for node in nodes}
        places |= {root.grad_fn: (order, 0) for root, order in extra.items()}
        spliced = request._replace(
            tensors=(*map(self.replaced, request.tensors), *extra),
            grad_tensors=(*request.grad_tensors, *map(torch.zeros_like, extra)),
            # The originals stay, or autograd would not compute the gradients to divert.
            inputs=(*map(self.replaced, request.inputs), *request.inputs),
            allow_unreachable=True,
        )
        try:
            for number, node in enumerate(sorted(places, key=places.__getitem__)):
                private.set_sequence_number(node, number)
            with torch.autograd.set_multithreading_enabled(False):
                gradients = self.engine.real.run_backward(**spliced._asdict())
        finally:
            for node, number in numbers.items():
                private.set_sequence_number(node, number)
            for handle in handles:
                handle.remove()
        gradients = gradients and gradients[: len(request.inputs)]
        if gradients and not request.allow_unreachable and any(each is None for each in gradients):
            raise RuntimeError(UNUSED_INPUT)
        return gradients

"""Watches one eager call, forward and backward: the reference that a graph must match."""

import gc
import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import torch

from . import private
from .errors import Mismatch, Refused, Watch
from .history import CallHistory, Node, Uses, tensor_id
from .launches import Launch, check_capturable
from .modes import Values
from .shim import Shim
from .tensors import (
    Layout,
    Tensor,
    copy_of,
    is_plain,
    layout_of,
    nearly_equal,
    reachable_tensors,
    same_bits,
)
from .traced import Traced


def log_nodes(shim: Shim, nodes: list[Node], launches: list[Launch], mark: bool) -> list[Any]:
    """Logs what these nodes launch, and nothing that runs between them. Returns handles."""

    def before(_: Any) -> None:
        if mark:
            shim.mark_stack()
        shim.log(1)

    def after(*_: Any) -> None:
        shim.stop_logging(launches)

    return [
        each
        for node in nodes
        for each in (node.register_prehook(before), node.register_hook(after))
    ]


class Backward:
    """What a backward pass asked of a call, and what that launched."""

    def __init__(self, modes: Values, outline: list[Hashable]) -> None:
        self.modes = modes
        self.outline = outline
        self.gradients: dict[int, Layout] = {}  # by the index of the result
        self.launches: list[Launch] = []

    def note_gradient(self, index: int, result: int, gradients: Sequence[Tensor]) -> None:
        if gradients[result] is not None and is_plain(gradients[result]):
            self.gradients[index] = layout_of(gradients[result])


class Observation(Watch):
    """First runs `trial`, which leaves no trace. The eager call must then give the same bits."""

    def __init__(
        self, traced: Traced, inputs: Sequence[Any], trial: Callable[[list[Any]], list[Any]]
    ) -> None:
        self.runtime = runtime = traced.runtime
        self.launches: list[Launch] = []
        self.backward: Backward | None = None
        self.refusal: Refused | None = None
        self.is_complete = False
        self.is_unordered = traced.effects.is_unordered
        self.inputs: Sequence[Any] = inputs
        self.modes = runtime.modes.read()
        written = [inputs[position] for position in traced.effects.written]
        with traced.undone(inputs):
            random_before = runtime.device.generator.get_state()
            allocated = runtime.device.allocated_bytes if torch.is_grad_enabled() else int
            before = allocated()
            results = trial(traced.aliases(inputs))
            self.activation_bytes = allocated() - before
            self.expected = {
                index: (each.detach(), each.requires_grad)
                for index, each in enumerate(results)
                if isinstance(each, torch.Tensor)
            }
            self.expected_writes = [(tensor, copy_of(tensor)) for tensor in written]
            self.expected_random = runtime.device.generator.get_state()
            self.is_random = not torch.equal(random_before, self.expected_random)
            if runtime.modes.read() != self.modes:
                raise Refused("it changes one of PyTorch's global settings")

    def start(self) -> None:
        self.history = CallHistory(self.inputs)
        self.grad_mode = torch.is_grad_enabled()
        self.runtime.shim.log(1)

    def stop(self) -> None:
        self.runtime.shim.stop_logging(self.launches)
        self.history.close()
        self.inputs = ()

    def finish(self, reachable: list[object]) -> None:
        try:
            check_capturable(self.launches)
            if (self.runtime.modes.read(), torch.is_grad_enabled()) != (self.modes, self.grad_mode):
                raise Refused("it changes one of PyTorch's global settings")
            if not torch.equal(self.runtime.device.generator.get_state(), self.expected_random):
                raise Mismatch("its trace draws other random numbers than eager")
            with torch.no_grad():
                results = self.find_results(reachable)
        finally:
            self.expected, self.expected_writes = {}, []
        self.result_ids = {tensor_id(each): i for i, each in results.items() if each.grad_fn}
        self.is_complete = not self.result_ids
        if self.result_ids:
            # It dies with the call's history, after which no backward pass can come.
            marker = set[None]()
            for each in results.values():
                if each.grad_fn:
                    each.grad_fn.metadata[id(self)] = marker
            self.marker = weakref.ref(marker)
            self.runtime.observations.add(self)

    def find_results(self, reachable: list[object]) -> dict[int, Tensor]:
        """For each of the trial's results, the tensor with its bits that the eager call made."""
        equal = nearly_equal if self.is_unordered else same_bits
        found: dict[int, Tensor] = {}

        def search(tensors: Any) -> bool:
            for tensor in filter(is_plain, tensors):
                for index, (value, needs_gradient) in self.expected.items():
                    if (
                        index not in found
                        and tensor is not value
                        and tensor.requires_grad == needs_gradient
                        and (not needs_gradient or self.history.made(tensor.grad_fn))
                        and tensor.data_ptr() != (value.data_ptr() or None)
                        and tensor.stride() == value.stride()
                        and equal(value, tensor)
                    ):
                        found[index] = tensor
                        break
                if len(found) == len(self.expected):
                    return True
            return not self.expected

        # The second search is for results that the call has stored in a global.
        has_all = search(reachable_tensors(reachable, enter_modules=True)) or search(
            each
            for each in gc.get_objects()
            if type(each) is torch.Tensor and all(each is not known for known in found.values())
        )
        if not has_all or not all(equal(*pair) for pair in self.expected_writes):
            raise Mismatch("its trace computes other values than eager")
        return found

    def launch_count(self) -> int:
        return len(self.launches) + (len(self.backward.launches) if self.backward else 0)

    def is_waiting_for_backward(self) -> bool:
        return not self.is_complete and self.marker() is not None

    def watch_backward(self, uses: Uses, oddity: str) -> list[Any]:
        """Returns the handles of its hooks."""
        tops = {
            self.result_ids.get((private.sequence_number(node), use.result)): (node, use.result)
            for node in filter(self.history.made, uses)
            for use in uses[node]
            if not self.history.made(use.user)
        }
        if not tops:
            return []
        self.runtime.observations.discard(self)
        self.is_complete = True
        if None in tops:
            oddity = "it shares a tensor, such as autocast's copy of a weight, with later code"
        if oddity:
            self.refusal = Refused(oddity)
            return []
        nodes = self.history.nodes_under(node for node, _ in tops.values())
        self.backward = backward = Backward(self.runtime.modes.read(), self.history.outline(nodes))
        return [
            *(
                node.register_prehook(partial(backward.note_gradient, index, result))
                for index, (node, result) in tops.items()
                if index is not None
            ),
            *log_nodes(self.runtime.shim, nodes, backward.launches, mark=False),
        ]

"""Watches one eager call, forward and backward: the reference that a graph must match."""

import gc
import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from . import private
from .effects import Backup
from .errors import Refused, Watch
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

if TYPE_CHECKING:
    from .variant import Variant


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
        self, variant: "Variant", inputs: Sequence[Any], trial: Callable[[list[Any]], list[Any]]
    ) -> None:
        self.agent = agent = variant.agent
        self.launches: list[Launch] = []
        self.backward: Backward | None = None
        self.refusal: Refused | None = None
        self.is_complete = False
        self.is_unordered = variant.effects.is_unordered
        self.inputs: Sequence[Any] = inputs
        self.modes = agent.modes.read()
        with variant.leaving_no_trace(), Backup() as backup:
            written = [inputs[position] for position in variant.effects.written]
            for tensor in written:
                backup.add(tensor)
            random_before = agent.device.generator.get_state()
            allocated = agent.device.allocated_bytes if torch.is_grad_enabled() else int
            before = allocated()
            results = trial(variant.aliases(inputs))
            self.activation_bytes = allocated() - before
            self.expected = {
                index: (each.detach(), each.requires_grad)
                for index, each in enumerate(results)
                if isinstance(each, torch.Tensor)
            }
            self.expected_writes = [(tensor, copy_of(tensor)) for tensor in written]
            self.expected_random = agent.device.generator.get_state()
            self.is_random = not torch.equal(random_before, self.expected_random)
            if agent.modes.read() != self.modes:
                raise Refused("it changes one of PyTorch's global settings")

    def start(self) -> None:
        self.history = CallHistory(self.inputs)
        self.grad_mode = torch.is_grad_enabled()
        self.agent.shim.log(1)

    def stop(self) -> None:
        self.agent.shim.stop_logging(self.launches)
        self.history.close()
        self.inputs = ()

    def finish(self, reachable: list[object]) -> None:
        try:
            check_capturable(self.launches)
            if (self.agent.modes.read(), torch.is_grad_enabled()) != (self.modes, self.grad_mode):
                raise Refused("it changes one of PyTorch's global settings")
            if not torch.equal(self.agent.device.generator.get_state(), self.expected_random):
                raise Refused("its trace draws other random numbers than eager")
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
            self.agent.engine.observations.add(self)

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
            raise Refused("its trace computes other values than eager")
        return found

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
        self.agent.engine.observations.discard(self)
        self.is_complete = True
        if None in tops:
            oddity = "it shares a tensor, such as autocast's copy of a weight, with later code"
        if oddity:
            self.refusal = Refused(oddity)
            return []
        nodes = self.history.nodes_under(node for node, _ in tops.values())
        self.backward = backward = Backward(self.agent.modes.read(), self.history.outline(nodes))
        return [
            *(
                node.register_prehook(partial(backward.note_gradient, index, result))
                for index, (node, result) in tops.items()
                if index is not None
            ),
            *log_nodes(self.agent.shim, nodes, backward.launches, mark=False),
        ]

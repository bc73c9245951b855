"""A replayed call as autograd sees it: one node, which replays the backward graph."""

import collections
import functools
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from . import private
from .graph import Graph
from .history import CAST, Node, Run, Use, Uses
from .tensors import Tensor, copy_of, is_plain

if TYPE_CHECKING:
    from .case import Case

SUMMED_TOO_EARLY = "it uses a weight several times that later code uses too"
CHANGED_INPUT = "an input changes in place before its backward pass"


class ResultHooks(collections.OrderedDict[int, Any]):
    """The hooks that the program puts on a result. They need eager's own nodes to run on."""

    def __init__(self, result: Tensor) -> None:
        super().__init__()
        self.result = weakref.ref(result)
        self.are_attached = False
        private.collect_hooks_in(result, self)

    def __setitem__(self, key: int, hook: Any) -> None:
        result = self.result()
        # After a change in place, the result has an ordinary node.
        if (
            result is not None
            and not self
            and not self.are_attached
            and not call_of(result.grad_fn)
        ):
            private.attach_hooks(result, self)
            self.are_attached = True
        super().__setitem__(key, hook)

    def retaining_result(self) -> Tensor | None:
        result = self.result()
        is_retained = result is not None and result.retains_grad and call_of(result.grad_fn)
        return result if is_retained else None


class Given(NamedTuple):
    call: "ReplayedCall"
    results: tuple[Tensor, ...]
    saved: list[Tensor]  # only so that autograd raises if they change


@functools.cache
def node_maker(name: str) -> Any:
    class Replayed(torch.autograd.Function):
        @staticmethod
        def forward(node: Node, given: Given, *_: Tensor) -> tuple[Tensor, ...]:
            node.apex_call = given.call
            node.set_materialize_grads(False)
            node.save_for_backward(*given.saved)
            return given.results

        @staticmethod
        def backward(node: Node, *gradients: Tensor) -> tuple[Tensor, ...]:
            return None, *node.apex_call.backward(node, gradients)

    private.name_backward(Replayed, name)
    return private.apply_of(Replayed)


def call_of(node: Node) -> "ReplayedCall | None":
    return getattr(node, "apex_call", None)


def raise_as_eager_would(node: Node) -> None:
    """On a second backward pass, or if a saved input has changed."""
    _ = node.saved_tensors


class ReplayedCall:
    """Keeps what it takes to run the call again, for a backward pass that no graph fits."""

    def __init__(self, case: "Case", graph: Graph, inputs: Sequence[Any]) -> None:
        self.case, self.traced, self.graph = case, case.traced, graph
        self.runtime = runtime = case.runtime
        self.inputs, self.wiring = inputs, graph.wiring
        self.region = runtime.modes.region_keeping_casts()
        self.random_state = runtime.device.generator.get_state() if graph.is_random else None
        self.recomputed: list[Tensor] = []

    def connect(self, results: list[Any]) -> None:
        """Gives the replay's results their history."""
        graph, wiring = self.graph, self.wiring
        self.versions = self.traced.versions(self.inputs)
        effects = self.traced.effects
        given = Given(
            self,
            tuple([results[index] for index in wiring.differentiable]),
            [self.inputs[i] for i in effects.saved] + [results[i] for i in effects.saved_results],
        )
        connected = node_maker(wiring.node_name)(given, *[self.inputs[i] for i in wiring.edges])
        self.hooks = list(map(ResultHooks, connected))
        graph.pool.take(self)
        self.runtime.replayed_calls.add(self)

    def finish(self) -> None:
        """A program may keep its losses, and with them this."""
        self.runtime.replayed_calls.discard(self)
        self.graph.pool.give_back()
        self.inputs, self.graph = (), None  # type: ignore[assignment]

    def oddity(self, node: Node, uses: Uses) -> str:
        """Why the backward graph cannot stand for this call in this pass, if so."""
        graph, wiring = self.graph, self.wiring
        used = {wiring.differentiable[use.result] for use in uses[node]}
        if not graph.backward or used != graph.backward.gradients.keys():
            return "its backward passes start from different results"
        if graph.backward.modes != self.runtime.modes.read():
            return "its backward passes run with different settings"
        if any(
            (hooks and not hooks.are_attached) or hooks.retaining_result() is not None
            for hooks in self.hooks
        ) or private.have_gradient_hooks([self.inputs[i] for i in wiring.weights]):
            return "a result or a weight has a gradient hook"
        targets = node.next_functions if wiring.summed_slots or self.region else ()
        number = private.sequence_number(node)
        for slot in wiring.summed_slots:
            for user, _, _ in uses[targets[slot][0]]:
                if user is None or private.sequence_number(user) > number:
                    return SUMMED_TOO_EARLY
        for slot in wiring.cast_slots if self.region else ():
            for use in uses[targets[slot][0]]:
                if use.user is not node and self.shares_cast_with(use):
                    return "it shares autocast's copy of a weight with other code"
        return ""

    def shares_cast_with(self, use: Use) -> bool:
        if not (self.region and use.user and self.region.made(private.sequence_number(use.user))):
            return False
        call = call_of(use.user)
        return use.slot in call.wiring.cast_slots if call else use.user.name() == CAST

    def changed_inputs(self) -> list[int]:
        versions = self.traced.versions(self.inputs)
        if versions == self.versions:
            return []
        changed = zip(self.traced.unwritten, versions, self.versions, strict=True)
        return [position for position, now, before in changed if now != before]

    def is_lost_if_changed(self, position: int) -> bool:
        return position not in self.graph.old_values or self.inputs[position].requires_grad

    def old_inputs(self) -> list[Any]:
        """The inputs as the call saw them. A run on these changes nothing of the program's."""
        inputs, old_values = list(self.inputs), self.graph.old_values
        written, changed = self.traced.effects.written, self.changed_inputs()
        if any(map(self.is_lost_if_changed, changed)):
            raise RuntimeError(f"APEX cannot differentiate a replayed call: {CHANGED_INPUT}")
        needed = [i for i in (*written, *changed) if i in old_values]
        if needed:
            if not self.runtime.shim.hold():
                raise torch.OutOfMemoryError("CUDA ran out of memory before this backward pass")
            try:
                for position in needed:
                    inputs[position] = copy_of(old_values[position])
            finally:
                self.runtime.shim.release(0)
        for position in written - old_values.keys():
            inputs[position] = copy_of(inputs[position])
        return inputs

    def run_again(self, inputs: list[Any]) -> list[Any]:
        with self.traced.leaving_no_trace(self.case.modes), torch.enable_grad():
            if self.random_state is not None:
                self.runtime.device.generator.set_state(self.random_state)
            return self.traced.program.run(inputs)

    def backward(self, node: Node, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        graph, wiring = self.graph, self.wiring
        if self.recomputed:
            return [None] * len(wiring.edges)
        raise_as_eager_would(node)
        pairs = zip(wiring.differentiable, gradients, strict=True)
        given = {index: each for index, each in pairs if each is not None}
        results = None
        if all(map(is_plain, given.values())) and self.case.has_addresses_of(self.inputs):
            results = graph.replay_backward(given)
        if results is None and given:
            self.case.note_oddity("its backward passes get gradients or weights of other layouts")
            with torch.enable_grad():
                run = Run(self.traced.aliases(self.old_inputs()), self.run_again)
            results = run.gradients(given, wiring.apart)
        elif any(map(self.is_lost_if_changed, self.changed_inputs())):
            self.case.refuse_later(CHANGED_INPUT)
        self.finish()
        return results or [None] * len(wiring.edges)

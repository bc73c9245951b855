"""Captures a whole call, forward and backward, proves the graphs, and replays them."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch

from . import private
from .errors import Mismatch, Refused, RunEagerly
from .history import Run, Wiring
from .launches import Launch, check_capturable, check_same
from .memory import Pool
from .observation import Backward, Observation, log_nodes
from .tensors import CopyIn, CopyOut, Tensor, copy_of, layout_of
from .traced import Traced


class Graph:
    """It keeps no tensor of its pool, so other graphs can use the same memory in between."""

    def __init__(
        self, traced: Traced, inputs: Sequence[Any], observation: Observation, pool: Pool
    ) -> None:
        runtime = traced.runtime
        self.pool = pool
        self.shim, self.device, self.modes = runtime.shim, runtime.device, runtime.modes
        self.copied = traced.copied
        self.launch_count = observation.launch_count()
        self.is_random = observation.is_random
        self.launches: list[Launch] = []
        self.backward: Backward | None = None
        with self.device.capture_stream(observation.backward is not None):
            run, kept = self.capture_forward(traced, inputs)
            check_same(observation.launches, self.launches)
            self.wiring = Wiring(run, inputs, traced.kept_apart(run, inputs))
            if observation.backward:
                self.capture_backward(run, observation.backward)
            del kept
        self.check(observation)

    def borrow(self, values: Sequence[Any]) -> list[Any]:
        return [self.device.borrow(each) if torch.is_tensor(each) else each for each in values]

    def capture_forward(self, traced: Traced, inputs: Sequence[Any]) -> tuple[Run, object]:
        """Also returns the inputs' copies, which the backward graph must not overwrite."""
        with self.device.capture(self.pool.memory) as self.forward_graph:
            buffers = {i: layout_of(inputs[i]).empty(self.device.device) for i in self.copied}
            changing = traced.effects.read_after_writing() if torch.is_grad_enabled() else []
            kept = buffers | {position: copy_of(inputs[position]) for position in changing}
            with self.shim.logging_to(self.launches):
                run = Run(
                    traced.aliases(inputs, buffers),
                    lambda aliases: traced.program.run(aliases, self.shim.mark_stack),
                )
        self.old_values = dict(zip(kept, self.borrow(list(kept.values())), strict=True))
        self.copy_in = CopyIn([self.old_values[position] for position in self.copied])
        self.copy_out = CopyOut(self.borrow(run.results), keep_sharing=True)
        return run, kept

    def capture_backward(self, run: Run, observed: Backward) -> None:
        nodes = run.nodes_under(observed.gradients)
        for index in run.differentiable:
            if set(nodes).isdisjoint(run.nodes_under([index])):
                raise Refused("its results have separate backward passes")
        outline: list[Hashable] = run.history.outline(nodes)
        self.backward = backward = Backward(observed.modes, outline)
        backward.gradients = observed.gradients
        handles = log_nodes(self.shim, nodes, backward.launches, mark=True)
        with (
            self.shim.ending_log(),
            self.modes.applied(observed.modes),
            self.device.capture(self.pool.memory) as self.backward_graph,
        ):
            given = {i: each.empty(self.device.device) for i, each in backward.gradients.items()}
            gradients = run.gradients(given, self.wiring.apart)
        for handle in handles:
            handle.remove()
        edges = self.wiring.edges
        reached = {i for i, each in zip(edges, gradients, strict=True) if each is not None}
        if set(edges) - reached - set(self.wiring.weights):
            raise Refused("one of its inputs gets no gradient")
        if any(each is not None and each.layout is not torch.strided for each in gradients):
            raise Refused("it has sparse gradients")
        self.copy_gradients_in = CopyIn(self.borrow(list(given.values())))
        self.copy_gradients_out = CopyOut(self.borrow(gradients), keep_sharing=False)

    def check(self, observation: Observation) -> None:
        """The proof: the graphs hold the launches that eager made."""
        check_capturable(self.launches)
        check_same(observation.launches, self.launches)
        eager, held = observation.backward, self.backward
        if eager and held and (eager.gradients, eager.modes) == (held.gradients, held.modes):
            if eager.outline != held.outline:
                raise Mismatch("its trace adds gradients up in another order than eager")
            check_capturable(held.launches)
            check_same(eager.launches, held.launches)

    def launch(
        self, graph: Any, copy_in: CopyIn, tensors: list[Tensor], copy_out: CopyOut, calls: int
    ) -> list[Any] | None:
        """None if the graphs' memory has been taken back."""
        copies = copy_out.allocate()
        if not self.shim.hold():
            return None
        grad_mode = torch.is_grad_enabled()
        try:
            private.set_grad_mode(False)
            copy_in(tensors)
            graph.replay()
            return copy_out.fill(copies)
        finally:
            private.set_grad_mode(grad_mode)
            self.shim.release(calls)

    def replay(self, inputs: Sequence[Any], calls: int = 1) -> list[Any]:
        tensors = [inputs[position] for position in self.copied]
        results = self.launch(self.forward_graph, self.copy_in, tensors, self.copy_out, calls)
        if results is None:
            raise RunEagerly
        return results

    def replay_backward(self, given: dict[int, Tensor]) -> list[Tensor] | None:
        """None if the graph does not fit these gradients."""
        held = self.backward
        if not held or held.gradients != {i: layout_of(each) for i, each in given.items()}:
            return None
        tensors = [given[index] for index in held.gradients]
        return self.launch(
            self.backward_graph, self.copy_gradients_in, tensors, self.copy_gradients_out, 0
        )

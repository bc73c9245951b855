"""Replays a new graph once before the program does, and compares it with its trace run eagerly.

Equal launches say nothing of the addresses that a graph is wired to, or of the copies around it.
"""

from collections.abc import Sequence
from typing import Any

import torch

from .errors import Mismatch
from .graph import Graph
from .history import Run
from .observation import Observation
from .tensors import Tensor, nearly_equal, same_bits, tensors_in, without_repeats
from .traced import Traced


def magnitudes(gradients: Sequence[Tensor]) -> list[Tensor]:
    """Backward passes add with atomics, and keeping whole gradients would raise peak memory."""
    return [torch.linalg.vector_norm(each).double() for each in tensors_in(gradients)]


class SelfTest:
    def __init__(self, traced: Traced, inputs: Sequence[Any], reference: Observation) -> None:
        self.traced, self.inputs = traced, inputs
        self.given: dict[int, Tensor] = {}
        self.gradients: list[Tensor] = []
        with self.traced.undone(self.inputs):
            run = Run(traced.aliases(inputs), traced.program.run)
            self.results = [each.detach() for each in tensors_in(run.results)]
            if backward := reference.backward:
                for index, layout in backward.gradients.items():
                    self.given[index] = layout.empty(traced.runtime.device.device)
                    without_repeats(self.given[index]).uniform_()
                with traced.runtime.modes.applied(backward.modes):
                    gradients = run.gradients(self.given, traced.kept_apart(run, inputs))
                self.gradients = magnitudes(gradients)

    def check(self, graph: Graph) -> None:
        with self.traced.undone(self.inputs):
            results = tensors_in(graph.replay(self.inputs, calls=0))
            gradients = magnitudes((self.given and graph.replay_backward(self.given)) or [])
        equal = nearly_equal if self.traced.effects.is_unordered else same_bits
        if not (
            all(map(equal, self.results, results))
            and len(gradients) == len(self.gradients)
            and (not gradients or nearly_equal(*map(torch.stack, (self.gradients, gradients))))
        ):
            raise Mismatch("its graph computes other values than eager")

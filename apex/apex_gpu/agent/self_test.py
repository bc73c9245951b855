"""Replays a new graph once before the program does, and compares it with its trace run eagerly.

Equal launches say nothing of the addresses that a graph is wired to, or of the copies around it.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch

from .effects import Backup
from .errors import Refused
from .graph import Graph
from .history import Run
from .observation import Observation
from .tensors import Tensor, nearly_equal, same_bits, tensors_in, without_repeats

if TYPE_CHECKING:
    from .variant import Variant


def magnitudes(gradients: Sequence[Tensor]) -> list[Tensor]:
    """Backward passes add with atomics, and keeping whole gradients would raise peak memory."""
    return [torch.linalg.vector_norm(each).double() for each in tensors_in(gradients)]


class SelfTest:
    def __init__(self, variant: "Variant", inputs: Sequence[Any], reference: Observation) -> None:
        self.variant, self.inputs = variant, inputs
        self.given: dict[int, Tensor] = {}
        self.gradients: list[Tensor] = []
        with self.undone():
            run = Run(variant.aliases(inputs), variant.program.run)
            self.results = [each.detach() for each in tensors_in(run.results)]
            if backward := reference.backward:
                for index, layout in backward.gradients.items():
                    self.given[index] = layout.empty(variant.agent.device.device)
                    without_repeats(self.given[index]).uniform_()
                with variant.agent.modes.applied(backward.modes):
                    gradients = run.gradients(self.given, variant.kept_apart(run, inputs))
                self.gradients = magnitudes(gradients)

    @contextlib.contextmanager
    def undone(self) -> Iterator[None]:
        with self.variant.leaving_no_trace(), Backup() as backup:
            for position in self.variant.effects.written:
                backup.add(self.inputs[position])
            yield

    def check(self, graph: Graph) -> None:
        with self.undone():
            results = tensors_in(graph.replay(self.inputs, calls=0))
            gradients = magnitudes(self.given and graph.replay_backward(self.given) or [])
        equal = nearly_equal if self.variant.effects.is_unordered else same_bits
        if not (
            all(map(equal, self.results, results))
            and len(gradients) == len(self.gradients)
            and (not gradients or nearly_equal(*map(torch.stack, (self.gradients, gradients))))
        ):
            raise Refused("its graph computes other values than eager")

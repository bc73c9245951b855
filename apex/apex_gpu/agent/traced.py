"""A traced call: its operations, their effects, and how a graph gets each input."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from . import private
from .effects import Backup, Effects
from .errors import Refused
from .history import Run
from .modes import Values
from .program import Program
from .runtime import Runtime
from .tensors import Tensor, is_plain


class Traced:
    """Its lists and sets hold positions of inputs."""

    def __init__(self, runtime: Runtime, program: Program, inputs: Sequence[Any]) -> None:
        self.runtime = runtime
        self.program = program
        runtime.device.start()
        self.tensors = [i for i, each in enumerate(inputs) if isinstance(each, torch.Tensor)]
        self.sizes = [i for i, each in enumerate(inputs) if type(each) is int]
        if len(self.tensors) + len(self.sizes) < len(inputs):
            raise Refused("it takes an object that is neither a tensor nor a size")
        if not all(is_plain(inputs[i]) for i in self.tensors):
            raise Refused("it takes a sparse tensor, or one of a subclass")
        if any(inputs[i].device != runtime.device.device for i in self.tensors):
            raise Refused("it takes a tensor that is not on the GPU that has the graphs")
        self.weights = {i for i in self.tensors if type(inputs[i]) is torch.nn.Parameter}
        self.gradient_bytes = sum(inputs[i].nbytes for i in self.weights if inputs[i].requires_grad)
        self.keeps_weights_apart = self.uses_kept_casts = False
        self.effects = Effects(program, runtime.device.device)
        with runtime.own_work(), self.leaving_no_trace():
            self.effects.find(self.aliases(inputs))
        self.unwritten = [i for i in self.tensors if i not in self.effects.written]
        self.never_copied = self.weights | self.effects.written
        self.read_in_place(self.never_copied | (program.in_modules & set(self.tensors)))

    def read_in_place(self, positions: set[int]) -> None:
        """A graph reads these where they are. It gets a copy of the rest."""
        self.by_address = sorted(positions)
        self.copied = [i for i in self.tensors if i not in positions]

    def aliases(self, inputs: Sequence[Any], buffers: dict[int, Tensor] | None = None) -> list[Any]:
        """Inputs for a run that leaves the history and versions of the program's tensors alone."""
        aliases = list(inputs)
        for i in self.tensors:
            if not (self.uses_kept_casts and i in self.weights):
                alias = (buffers or {}).get(i, inputs[i]).data
                alias.requires_grad_(inputs[i].requires_grad)
                # Autocast keeps the cast of a leaf, and its memory, for the leaf's next use.
                is_reused = inputs[i].is_leaf and len(self.program.inputs[i].users) > 1
                aliases[i] = alias if is_reused or not alias.requires_grad else alias.view_as(alias)
        return aliases

    def kept_apart(self, run: Run, inputs: Sequence[Any]) -> set[int]:
        """Adding up an input's gradients in the graph is right only if none arrives before them."""
        return {
            position
            for position, uses in run.uses.items()
            if len(uses) > 1 and (self.keeps_weights_apart or not inputs[position].is_leaf)
        }

    def versions(self, inputs: Sequence[Any]) -> list[int]:
        return private.versions([inputs[position] for position in self.unwritten])

    def overlaps_written(self, inputs: Sequence[Any]) -> bool:
        """A copy would miss what the call writes to the original's memory."""
        if not self.effects.written or not self.copied:
            return False
        written = {inputs[i].untyped_storage().data_ptr() for i in self.effects.written}
        return any(inputs[i].untyped_storage().data_ptr() in written for i in self.copied)

    @contextlib.contextmanager
    def leaving_no_trace(self, values: Values | None = None) -> Iterator[None]:
        """In the random generator, or in PyTorch's settings, which are `values` meanwhile."""
        modes, generator = self.runtime.modes, self.runtime.device.generator
        state = generator.get_state()
        try:
            with modes.applied(values or modes.read()):
                yield
        finally:
            generator.set_state(state)

    @contextlib.contextmanager
    def undone(self, inputs: Sequence[Any]) -> Iterator[None]:
        """For a run of the call that the program must not notice."""
        with self.leaving_no_trace(), Backup() as backup:
            for position in self.effects.written:
                backup.add(inputs[position])
            yield

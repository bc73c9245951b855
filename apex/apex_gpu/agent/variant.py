"""One trace of one module's call: sorts its calls into cases by what Dynamo does not guard."""

import contextlib
from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch

from . import private
from .case import Case
from .effects import Effects
from .errors import Refused, RunEagerly, Watch
from .history import Run
from .modes import Values
from .tensors import Tensor, is_plain, misalignment

if TYPE_CHECKING:
    from .dynamo import Trace
    from .owner import Owner

MAX_CASES = 1024
# Sizes may take this many calls to come round again, as padded batches do.
MAX_CALLS_WITHOUT_REPLAY = 300


class Variant:
    def __init__(self, owner: "Owner", trace: "Trace") -> None:
        self.owner, self.agent = owner, owner.agent
        self.trace, self.program = trace, trace.program
        self.gradient_bytes = 0
        self.effects: Effects = None  # type: ignore[assignment]
        self.cases: dict[Hashable, Case] = {}
        self.calls = self.calls_since_replay = 0
        self.keeps_weights_apart = self.uses_kept_casts = self.is_tested = False
        self.last_addresses: tuple[int, ...] = ()
        self.last_sizes: tuple[Any, ...] = ()

    def sort_inputs(self, inputs: Sequence[Any]) -> None:
        """A graph reads weights and buffers where they are. It gets a copy of the rest."""
        self.agent.device.start()
        self.tensors = [i for i, each in enumerate(inputs) if isinstance(each, torch.Tensor)]
        self.sizes = [i for i, each in enumerate(inputs) if type(each) is int]
        if len(self.tensors) + len(self.sizes) < len(inputs):
            raise Refused("it takes an object that is neither a tensor nor a size")
        if not all(is_plain(inputs[i]) for i in self.tensors):
            raise Refused("it takes a sparse tensor, or one of a subclass")
        if any(inputs[i].device != self.agent.device.device for i in self.tensors):
            raise Refused("it takes a tensor that is not on the GPU that has the graphs")
        self.weights = {i for i in self.tensors if type(inputs[i]) is torch.nn.Parameter}
        self.gradient_bytes = sum(inputs[i].nbytes for i in self.weights if inputs[i].requires_grad)
        self.find_effects(inputs)
        self.unwritten = [i for i in self.tensors if i not in self.effects.written]
        self.unmoving = self.weights | self.effects.written
        self.read_in_place(self.unmoving | (self.program.in_modules & set(self.tensors)))

    def find_effects(self, inputs: Sequence[Any]) -> None:
        effects = Effects(self.program, self.agent.device.device)
        with self.agent.own_work(), self.leaving_no_trace():
            effects.find(self.aliases(inputs))
        self.effects = effects

    def read_in_place(self, positions: set[int]) -> None:
        self.by_address = sorted(positions)
        self.copied = [i for i in self.tensors if i not in positions]
        self.cases = {}

    def aliases(self, inputs: Sequence[Any], buffers: dict[int, Tensor] | None = None) -> list[Any]:
        """Inputs for a run that the program's own tensors and autocast's casts never hear of."""
        aliases = list(inputs)
        for i in self.tensors:
            if not (self.uses_kept_casts and i in self.weights):
                alias = (
                    (buffers or {}).get(i, inputs[i]).data.requires_grad_(inputs[i].requires_grad)
                )
                # Autocast keeps the cast of a leaf, and its memory, for the leaf's next use.
                is_reused = inputs[i].is_leaf and len(self.program.inputs[i].users) > 1
                aliases[i] = (
                    alias.view_as(alias) if alias.requires_grad and not is_reused else alias
                )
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

    @contextlib.contextmanager
    def leaving_no_trace(self, values: Values | None = None) -> Iterator[None]:
        modes, generator = self.agent.modes, self.agent.device.generator
        state = generator.get_state()
        try:
            with modes.applied(values or modes.read()):
                yield
        finally:
            generator.set_state(state)

    def overlaps_written(self, inputs: Sequence[Any]) -> bool:
        """A copy would miss what the call writes to the original's memory."""
        written = {inputs[i].untyped_storage().data_ptr() for i in self.effects.written}
        return any(inputs[i].untyped_storage().data_ptr() in written for i in self.copied)

    def notice_moves(self, addresses: tuple[int, ...]) -> bool:
        """True if a module's tensor has been replaced, and is copied from now on."""
        pairs = zip(self.by_address, addresses, self.last_addresses or addresses, strict=True)
        moved = {position for position, now, before in pairs if now != before}
        self.last_addresses = addresses
        if not moved or moved & self.unmoving:
            return False
        self.read_in_place(set(self.by_address) - moved)
        self.last_addresses = ()
        return True

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        if not self.calls:
            self.sort_inputs(inputs)
        self.calls += 1
        self.calls_since_replay += 1
        if self.calls_since_replay > MAX_CALLS_WITHOUT_REPLAY and not self.is_in_use():
            raise Refused("its sizes or its weights' addresses do not repeat")
        if self.effects.written and self.copied and self.overlaps_written(inputs):
            raise RunEagerly
        results = self.case_for(inputs).run(inputs)
        for index, position in self.program.returned_inputs.items():
            results[index] = inputs[position]
        self.calls_since_replay = 0
        return results

    def case_for(self, inputs: Sequence[Any]) -> Case:
        addresses = tuple([inputs[i].data_ptr() for i in self.by_address])
        if addresses != self.last_addresses and self.notice_moves(addresses):
            return self.case_for(inputs)
        region = self.owner.region_with_casts if self.gradient_bytes else None
        self.uses_kept_casts = region is not None
        # Its gradients would have to meet the earlier call's in the casts' own nodes.
        if region and torch.is_grad_enabled():
            raise RunEagerly
        modes = self.agent.modes.read()
        copies = tuple([(misalignment(inputs[i]), inputs[i].is_leaf) for i in self.copied])
        common = addresses, copies, modes, region, torch.is_inference_mode_enabled()
        sizes = tuple([inputs[i] for i in self.sizes])
        previous, self.last_sizes = self.last_sizes or sizes, sizes
        case = self.cases.get((common, sizes))
        if case:
            return case
        case = self.add_case(common, sizes, inputs, Case(self, addresses, modes, frozenset()))
        changed = zip(self.sizes, sizes, previous, strict=True)
        changing = frozenset(position for position, now, before in changed if now != before)
        if not changing or torch.is_grad_enabled():
            return case
        # Until these sizes come again, the parts that do not depend on them can be replayed.
        fixed = tuple([None if i in changing else inputs[i] for i in self.sizes])
        pieces = self.cases.get((common, fixed)) or self.add_case(
            common, fixed, inputs, Case(self, addresses, modes, changing)
        )
        return case if pieces.is_refused else pieces

    def add_case(
        self, common: Hashable, sizes: Hashable, inputs: Sequence[Any], case: Case
    ) -> Case:
        if len(self.cases) >= MAX_CASES:
            self.cases = {key: each for key, each in self.cases.items() if each.graphs}
        if len(self.cases) >= MAX_CASES:
            raise RunEagerly(Watch())
        self.cases[common, sizes] = case
        if self.weights:
            case.go_with(inputs[min(self.weights)])
        return case

    def is_in_use(self) -> bool:
        return any(case.graphs for case in self.cases.values())

    def note_refusal(self, case: Case, refusal: Refused, was_in_use: bool) -> None:
        # Whole graphs may still serve sizes for which pieces could not.
        gives_up = not case.changing and not self.is_in_use()
        self.owner.note_refusal(refusal, self if gives_up else None, was_in_use)

"""One trace of one module's call: sorts its calls into cases by what Dynamo does not guard."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from .case import Case
from .errors import NoRoom, Refused, RunEagerly, Watch
from .tensors import misalignment
from .traced import Traced

if TYPE_CHECKING:
    from .dynamo import Trace
    from .owner import Owner

MAX_CASES = 1024
MAX_TOO_LARGE = 4
# Sizes may take this many calls to come round again, as padded batches do.
MAX_CALLS_WITHOUT_REPLAY = 300


class Variant:
    traced: Traced  # from the first call on

    def __init__(self, owner: "Owner", trace: "Trace") -> None:
        self.owner = owner
        self.trace = trace
        self.cases: dict[Hashable, Case] = {}
        self.calls = self.calls_since_replay = 0
        self.is_tested = False
        self.last_addresses: tuple[int, ...] = ()
        self.last_sizes: tuple[Any, ...] = ()

    def notice_moves(self, addresses: tuple[int, ...]) -> bool:
        """True if a module's tensor has been replaced, and is copied from now on."""
        pairs = zip(
            self.traced.by_address, addresses, self.last_addresses or addresses, strict=True
        )
        moved = {position for position, now, before in pairs if now != before}
        self.last_addresses = addresses
        if not moved or moved & self.traced.never_copied:
            return False
        self.traced.read_in_place(set(self.traced.by_address) - moved)
        self.cases, self.last_addresses = {}, ()
        return True

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        if not self.calls:
            self.traced = Traced(self.owner.runtime, self.trace.program, inputs)
        self.calls += 1
        self.calls_since_replay += 1
        if self.calls_since_replay > MAX_CALLS_WITHOUT_REPLAY and not self.is_in_use():
            raise Refused("its sizes or its weights' addresses do not repeat")
        if self.traced.overlaps_written(inputs):
            raise RunEagerly
        results = self.case_for(inputs).run(inputs)
        for index, position in self.traced.program.returned_inputs.items():
            results[index] = inputs[position]
        self.calls_since_replay = 0
        return results

    def case_for(self, inputs: Sequence[Any]) -> Case:
        addresses = tuple([inputs[i].data_ptr() for i in self.traced.by_address])
        if addresses != self.last_addresses and self.notice_moves(addresses):
            return self.case_for(inputs)
        region = self.owner.region_with_casts if self.traced.gradient_bytes else None
        # Its gradients would have to meet the earlier call's in the casts' own nodes.
        if region and torch.is_grad_enabled():
            raise RunEagerly
        self.traced.uses_kept_casts = region is not None
        modes = self.traced.runtime.modes.read()
        copies = tuple([(misalignment(inputs[i]), inputs[i].is_leaf) for i in self.traced.copied])
        common = addresses, copies, modes, region, torch.is_inference_mode_enabled()
        sizes = tuple([inputs[i] for i in self.traced.sizes])
        previous, self.last_sizes = self.last_sizes or sizes, sizes
        case = self.cases.get((common, sizes))
        if case:
            return case
        case = self.add_case(common, sizes, inputs, Case(self, addresses, modes, frozenset()))
        changed = zip(self.traced.sizes, sizes, previous, strict=True)
        changing = frozenset(position for position, now, before in changed if now != before)
        if not changing or torch.is_grad_enabled():
            return case
        # Until these sizes come again, the parts that do not depend on them can be replayed.
        fixed = tuple([None if i in changing else inputs[i] for i in self.traced.sizes])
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
        if self.traced.weights:
            case.go_with(inputs[min(self.traced.weights)])
        return case

    def is_in_use(self) -> bool:
        return any(case.graphs for case in self.cases.values())

    def note_refusal(self, case: Case, refusal: Refused, was_in_use: bool) -> None:
        refused = sum(each.is_refused for each in self.cases.values())
        smaller_may_fit = type(refusal) is NoRoom and refused < min(len(self.cases), MAX_TOO_LARGE)
        if self.is_in_use() or smaller_may_fit or (case.changing and was_in_use):
            self.owner.site.report(refusal, was_in_use)
        # Where pieces are no use, whole graphs may still serve the sizes that repeat.
        elif not case.changing:
            self.owner.give_up(self, refusal, was_in_use)

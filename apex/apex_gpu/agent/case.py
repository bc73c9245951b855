"""Takes calls with the same sizes, addresses and settings from eager to replay, and back."""

import contextlib
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from .errors import NoRoom, Refused, RunEagerly, Watch
from .graph import Graph
from .modes import Values
from .observation import Observation
from .payoff import Payoff
from .pieces import Pieces
from .replayed_call import SUMMED_TOO_EARLY, ReplayedCall
from .self_test import SelfTest
from .traced import Traced

if TYPE_CHECKING:
    from .variant import Variant

FIRST_CHECK_AFTER = 128
FIRST_CHECK_IN_TESTS = 16
MOST_REPLAYS_UNCHECKED = 4096
# A backward pass that no graph fits costs about this many replays' gain.
REPLAYS_PER_ODDITY = 8
MAX_UNFINISHED_CALLS = 256
# A graph that borrows eager's memory goes before each eager call, so those must be rare.
BORROWING_SHARE = 0.8
BORROWER_CHECK_FACTOR = 4


class Observing(Watch):
    def __init__(self, case: "Case", observation: Observation) -> None:
        self.case, self.observation = case, observation

    def start(self) -> None:
        self.observation.start()

    def stop(self) -> None:
        self.observation.stop()

    def finish(self, reachable: list[object]) -> None:
        case = self.case
        try:
            with case.runtime.own_work():
                self.observation.finish(reachable)
                if case.pieces:
                    case.pieces.check(self.observation)
            case.unchecked = self.observation
        except Refused as refusal:
            case.refuse(refusal)


class Case:
    def __init__(
        self,
        variant: "Variant",
        addresses: tuple[int, ...],
        modes: Values,
        changing: frozenset[int],
    ) -> None:
        self.variant = variant
        self.traced: Traced = variant.traced
        self.runtime = self.traced.runtime
        self.addresses, self.modes, self.changing = addresses, modes, changing
        self.by_address = self.traced.by_address
        self.payoff = Payoff(self.runtime.device, self.runtime.budget, self.runtime.always)
        self.calls = self.replays = self.oddities = 0
        self.next_check = FIRST_CHECK_IN_TESTS if self.runtime.always else FIRST_CHECK_AFTER
        self.is_refused = self.borrows = False
        self.memory_check = -1
        self.late_refusal = ""
        self.unchecked: Observation | None = None
        self.reference: Observation | None = None
        # One for each call that may be waiting for its backward pass.
        self.graphs: list[Graph | Pieces] = []
        self.pieces: Pieces | None = None

    def has_addresses_of(self, inputs: Sequence[Any]) -> bool:
        return self.addresses == tuple([inputs[i].data_ptr() for i in self.by_address])

    def forget_graphs(self) -> None:
        self.graphs, self.pieces, self.unchecked, self.reference = [], None, None, None

    def go_with(self, weight: Any) -> None:
        case, when_idle = weakref.ref(self), self.variant.owner.agent.when_idle

        def forget(_: object) -> None:
            if alive := case():
                when_idle(alive.forget_graphs)

        # swap_tensors() refuses a tensor that has a weak reference.
        self.weight = weakref.ref(weight.untyped_storage(), forget)

    def refuse(self, refusal: Refused) -> None:
        was_in_use = bool(self.replays)
        self.is_refused = True
        self.forget_graphs()
        self.variant.note_refusal(self, refusal, was_in_use)

    def refuse_later(self, reason: str) -> None:
        """From a backward pass, which does not hold the agent's lock."""
        self.late_refusal = reason

    def note_oddity(self, reason: str) -> None:
        if reason == SUMMED_TOO_EARLY and not self.traced.keeps_weights_apart:
            self.traced.keeps_weights_apart = True
            self.graphs = []
            return
        self.oddities += 1
        if self.oddities > 1 + self.replays // REPLAYS_PER_ODDITY:
            self.refuse_later(reason)

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        self.calls += 1
        if self.is_refused:
            raise RunEagerly
        try:
            graph = self.choose_graph(inputs)
        except Refused as refusal:
            self.refuse(refusal)
            raise RunEagerly from None
        stopwatch = self.payoff.start_replay()
        needs_history = type(graph) is Graph and graph.wiring.differentiable
        call = ReplayedCall(self, graph, inputs) if needs_history else None  # type: ignore[arg-type]
        results = graph.replay(inputs)
        self.variant.owner.agent.has_replayed = True
        self.replays += 1
        if counted := self.traced.effects.counted:
            torch.autograd.graph.increment_version([inputs[position] for position in counted])
        if call:
            call.connect(results)
        if stopwatch:
            stopwatch.stop()
        return results

    def choose_graph(self, inputs: Sequence[Any]) -> Graph | Pieces:
        if self.late_refusal:
            raise Refused(self.late_refusal)
        if self.unchecked:
            self.use_observation(self.unchecked)
        if not self.payoff.may_pay():
            raise Refused("replaying it is no faster")
        if self.replays == self.memory_check and self.runtime.memory.is_overdrawn():
            raise NoRoom
        if not self.reference:
            if self.unchecked or self.payoff.needs_eager_time() or self.runtime.seconds_left() <= 0:
                raise RunEagerly(self.payoff.eager_watch())
            raise RunEagerly(self.observe(inputs))
        if self.unchecked and self.borrows:
            raise RunEagerly(Watch())
        if self.replays >= self.next_check and not self.unchecked:
            self.next_check += min(self.next_check, MOST_REPLAYS_UNCHECKED)
            raise RunEagerly(self.observe(inputs))
        for graph in self.graphs:
            if graph.pool.is_free():
                return graph
        return self.capture(inputs, self.reference)

    def observe(self, inputs: Sequence[Any]) -> Watch:
        variant = self.variant
        self.runtime.memory.repay(variant.owner.site)
        with self.runtime.own_work(), self.runtime.memory.growing():
            if self.changing and not self.pieces:
                self.pieces = Pieces(self.traced, self.changing, self.runtime.memory.shared_pool())
            trial = self.pieces.trial if self.pieces else self.traced.program.run
            return Observing(self, Observation(self.traced, inputs, trial))

    def use_observation(self, observation: Observation) -> None:
        if observation.is_waiting_for_backward():
            return
        self.unchecked = None
        if not self.reference:
            if observation.refusal:
                raise observation.refusal
            self.reference = observation
            if self.pieces:
                self.keep(self.pieces)
        elif self.borrows and not observation.refusal:
            # Its graph made way for the eager call. The next one must match this.
            self.reference = observation
        for graph in self.graphs:
            if isinstance(graph, Graph):
                graph.check(observation)

    def capture(self, inputs: Sequence[Any], reference: Observation) -> Graph:
        runtime, variant = self.runtime, self.variant
        if len(self.graphs) >= MAX_UNFINISHED_CALLS or runtime.seconds_left() <= 0:
            raise RunEagerly(Watch())
        with runtime.own_work():
            if runtime.device.is_generator_busy():
                raise RunEagerly(Watch())
            test = None if variant.is_tested else SelfTest(self.traced, inputs, reference)
            graph = None if self.borrows else self.capture_if_room(inputs, reference)
            if not graph and self.borrow_room(reference):
                graph = self.capture_if_room(inputs, reference)
            if not graph:
                raise NoRoom
            if test:
                test.check(graph)
                variant.is_tested = True
        self.keep(graph)
        return graph

    def capture_if_room(self, inputs: Sequence[Any], reference: Observation) -> Graph | None:
        owner = self.variant.owner
        with contextlib.suppress(NoRoom), self.runtime.memory.growing(reference.launch_count()):
            if reference.result_ids:
                pool = owner.free_pool(reference.activation_bytes)
            else:
                pool = owner.site.pool_for_inference()
            with self.traced.leaving_no_trace():
                return Graph(self.traced, inputs, reference, pool)
        return None

    def borrow_room(self, reference: Observation) -> bool:
        variant = self.variant
        all_calls = sum(case.calls for case in variant.cases.values())
        if not reference.result_ids or self.calls < BORROWING_SHARE * all_calls:
            return False
        if not self.borrows:
            self.borrows = True
            self.next_check *= BORROWER_CHECK_FACTOR
        # For the program's own copy of the gradients, and the optimizer's temporary one.
        self.runtime.memory.borrow(self, 2 * variant.owner.site.gradient_bytes())
        self.memory_check = self.replays + 2
        return True

    def keep(self, graph: Graph | Pieces) -> None:
        self.graphs.append(graph)
        self.runtime.memory.graphs.add(graph)

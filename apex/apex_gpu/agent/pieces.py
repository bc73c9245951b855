"""Replays the fixed parts of an inference call in which some sizes never repeat."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch

from .errors import Refused, RunEagerly
from .launches import Launch, check_capturable, check_same
from .memory import Pool
from .observation import Observation
from .program import Node, name_of
from .tensors import CopyIn, Layout, Tensor, copy_of, layout_of
from .traced import Traced

# Fewer operations cost less than a graph's launch and its copies.
MIN_OPERATIONS = 4


class Part:
    def __init__(self, nodes: list[Node], is_fixed: bool) -> None:
        self.nodes = nodes
        self.is_fixed = is_fixed
        self.graph: Any = None
        self.launches: list[Launch] = []
        self.copied: list[Node] = []
        self.layouts: list[Layout] = []
        self.copy_in = CopyIn([])
        self.results: dict[Node, Any] = {}


def split(traced: Traced, changing: frozenset[int]) -> list[Part]:
    program = traced.program
    eager = set(program.without_tensors)
    for node in program.operations:
        sources = node.all_input_nodes
        unpacks = name_of(node) == "getitem" and sources[0] in eager
        if unpacks or any(program.sizes_used[each] & changing for each in (node, *sources)):
            eager.add(node)
    parts: list[Part] = []
    for is_eager, group in itertools.groupby(program.operations, eager.__contains__):
        nodes = list(group)
        is_fixed = (
            not is_eager and sum(map(traced.effects.work.__getitem__, nodes)) >= MIN_OPERATIONS
        )
        if parts and not is_fixed and not parts[-1].is_fixed:
            parts[-1].nodes += nodes
        else:
            parts.append(Part(nodes, is_fixed))
    return parts


class Pieces:
    """Its run has no effect but its results, so it can stop halfway and leave the call to eager."""

    def __init__(self, traced: Traced, changing: frozenset[int], pool: Pool) -> None:
        self.pool = pool
        self.program, effects = traced.program, traced.effects
        self.shim, self.device = traced.runtime.shim, traced.runtime.device
        self.modes = traced.runtime.modes
        self.parts = split(traced, changing)
        part_of = {node: part for part in self.parts for node in part.nodes}
        if effects.results_share_memory or any(
            part_of[node] is not part_of.get(maker) for node, maker in effects.changes_in_place
        ):
            raise Refused("its sizes keep changing, and it changes tensors in place")
        if not any(part.is_fixed for part in self.parts):
            raise Refused("its sizes keep changing")
        self.unmoving = {self.program.inputs[position] for position in traced.by_address}
        self.unmoving |= {node for node, part in part_of.items() if part.is_fixed}
        self.switches_modes = any(
            not node.all_input_nodes for node in self.program.without_tensors if node in part_of
        )
        self.pool_addresses: set[int] = set()
        self.launches: list[Launch] = []

    def capture(self, part: Part, values: dict[Node, Any]) -> None:
        sources = dict.fromkeys(each for node in part.nodes for each in node.all_input_nodes)
        known = self.unmoving | self.program.without_tensors
        part.copied = [each for each in sources if each not in known]
        originals = {node: values[node] for node in part.copied}
        if not all(
            torch.is_tensor(x) and x.device == self.device.device for x in originals.values()
        ):
            raise Refused("its sizes keep changing")
        part.layouts = list(map(layout_of, originals.values()))
        with self.device.capture(self.pool.memory) as part.graph:
            buffers = [layout.empty(self.device.device) for layout in part.layouts]
            values.update(zip(part.copied, buffers, strict=True))
            with self.shim.logging_to(part.launches):
                self.program.run_nodes(part.nodes, values, self.shim.mark_stack)
        values.update({node: value for node, value in originals.items() if node in values})
        part.copy_in = CopyIn([self.device.borrow(each) for each in buffers])
        part.results = {node: self.borrow(values[node]) for node in part.nodes if node in values}
        part.copy_in(list(originals.values()))
        part.graph.replay()

    def borrow(self, value: Any) -> Any:
        if not torch.is_tensor(value):
            return value and type(value)(map(self.borrow, value))
        if value.device != self.device.device:
            return value
        self.pool_addresses.add(value.untyped_storage().data_ptr())
        return self.device.borrow(value)

    def replay_part(self, part: Part, values: dict[Node, Any]) -> None:
        tensors = [values[node] for node in part.copied]
        if list(map(layout_of, tensors)) != part.layouts:
            raise RunEagerly
        part.copy_in(tensors)
        part.graph.replay()
        values.update(part.results)

    def own_results(self, values: dict[Node, Any]) -> list[Any]:
        def is_in_pool(tensor: Tensor) -> bool:
            return tensor.untyped_storage().data_ptr() in self.pool_addresses

        results = self.program.results(values)
        return [copy_of(x) if torch.is_tensor(x) and is_in_pool(x) else x for x in results]

    def trial(self, inputs: list[Any]) -> list[Any]:
        """Runs the call, capturing its fixed parts the first time, and logs all its launches."""
        values = self.program.bind(inputs)
        self.launches = []
        with self.device.capture_stream(for_backward=False):
            for part in self.parts:
                if not part.is_fixed:
                    part.launches = []
                    with self.shim.logging_to(part.launches):
                        self.program.run_nodes(part.nodes, values, self.shim.mark_stack)
                elif part.graph:
                    self.replay_part(part, values)
                else:
                    self.capture(part, values)
                self.launches += part.launches
        return self.own_results(values)

    def check(self, observation: Observation) -> None:
        if observation.is_random:
            raise Refused("its sizes keep changing, and it draws random numbers")
        self.launch_count = observation.launch_count()
        check_capturable(self.launches)
        check_same(observation.launches, self.launches)

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        values = self.program.bind(inputs)
        for part in self.parts:
            if part.is_fixed:
                self.replay_part(part, values)
            else:
                self.program.run_nodes(part.nodes, values)
        return self.own_results(values)

    def replay(self, inputs: Sequence[Any]) -> list[Any]:
        if not self.shim.hold():
            raise RunEagerly
        results = None
        try:
            if self.switches_modes:
                with self.modes.applied(self.modes.read()):
                    results = self.run(inputs)
            else:
                results = self.run(inputs)
            return results
        finally:
            self.shim.release(results is not None)

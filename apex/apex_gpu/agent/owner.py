"""What the agent knows of one module's calls to a function, with or without gradients."""

import time
import types
import weakref
from typing import TYPE_CHECKING, Any

import torch

from . import dynamo, private
from .errors import Refused, RunEagerly, Watch
from .finder import is_forward
from .memory import Pool
from .modes import AutocastRegion
from .tensors import reachable_tensors
from .variant import Variant

if TYPE_CHECKING:
    from .agent import Agent
    from .site import Site

CALLS_BEFORE_TRACING = 8
SECONDS_BEFORE_TRACING = 0.5
BACKWARD_ROOM = 1.05
MAX_TRACES = 8
MAX_UNUSED_TRACES = 2
TRACING_SECONDS_PER_LAUNCH = 0.006
SECONDS_KEPT_FOR_CAPTURES = 2
# DDP sends gradients in buckets while the backward pass goes on, which one graph would prevent.
DDP_BUCKET_BYTES = 25 << 20


class CountLaunches(Watch):
    def __init__(self, owner: "Owner") -> None:
        self.owner, self.state = owner, owner.runtime.shim.state

    def start(self) -> None:
        self.before = self.state.launches

    def stop(self) -> None:
        self.owner.launches = self.state.launches - self.before


class Owner:
    def __init__(self, site: "Site", module: Any) -> None:
        self.site = site
        self.agent: Agent = site.agent
        self.runtime = self.agent.runtime
        self.kind = type(module)
        self.variants: list[Variant] = []
        self.pools = weakref.WeakSet[Pool]()
        self.size_history = dynamo.new_size_history()
        self.misses = 0
        self.traces_made = 0
        self.launches: int | None = None
        self.shapes: list[tuple[int, ...]] = []
        self.may_trace = self.kind not in site.untraceable
        self.last_region: AutocastRegion | None = site.first_region
        # Set while autocast holds casts from an earlier call, which eager would use again.
        self.region_with_casts: AutocastRegion | None = None

    def free_pool(self, activation_bytes: int) -> Pool:
        pool = next((pool for pool in self.pools if pool.is_free()), None)
        pool = pool or self.runtime.memory.new_pool(int(activation_bytes * BACKWARD_ROOM))
        self.pools.add(pool)
        return pool

    def variant_for(self, function: Any, variables: dict[str, Any]) -> Variant:
        region = self.runtime.modes.region_keeping_casts()
        self.region_with_casts = region if region is self.last_region else None
        self.last_region = region
        for variant in self.variants:
            if self.site.accepts(variant.trace, variables):
                return variant
        if not self.may_trace:
            raise RunEagerly
        own = [variant.trace for variant in self.variants]
        others = (trace for trace in self.site.traces if trace not in own)
        trace = next((each for each in others if self.site.accepts(each, variables)), None)
        self.variants.insert(0, Variant(self, trace or self.trace(function, variables)))
        return self.variants[0]

    def changing_dimensions(self, variables: dict[str, Any]) -> list[tuple[Any, int]]:
        """Those that differ from the last call's. Knowing them saves a trace."""
        tensors = list(reachable_tensors(variables.values(), enter_modules=False))
        before, self.shapes = self.shapes, [tuple(each.shape) for each in tensors if each.dim()]
        if list(map(len, before)) != list(map(len, self.shapes)):
            return []
        return [
            (tensor, dimension)
            for tensor, shape in zip([each for each in tensors if each.dim()], before, strict=True)
            for dimension, size in enumerate(shape)
            if size != tensor.shape[dimension]
        ]

    def wait_until_worth_tracing(self, variables: dict[str, Any]) -> None:
        self.misses += 1
        agent = self.agent
        if self.launches is not None and self.launches < agent.min_launches:
            self.may_trace = False
            raise RunEagerly
        # A call inside one that could not be replayed has waited already.
        calls = 2 if self.site.is_inner and not self.traces_made else CALLS_BEFORE_TRACING
        if self.misses < calls or self.runtime.budget.age() < SECONDS_BEFORE_TRACING:
            if self.misses >= calls - 1:
                self.changing_dimensions(variables)
            raise RunEagerly(CountLaunches(self))
        seconds = (self.launches or 0) * TRACING_SECONDS_PER_LAUNCH
        # The other half is for the calls inside it, should this one fail.
        if seconds > self.runtime.budget.unpaid_limit() / 2:
            raise Refused("tracing it would take too long")
        if seconds > self.runtime.budget.seconds_left() - SECONDS_KEPT_FOR_CAPTURES:
            raise RunEagerly(Watch())

    def wait_for_second_call(self) -> None:
        """A function that takes a module may be one that each module gets once."""
        self.misses += 1
        if self.misses < 2 and self.kind is not types.NoneType and not is_forward(self.site.code):
            raise RunEagerly

    def trace(self, function: Any, variables: dict[str, Any]) -> dynamo.Trace:
        agent, always = self.agent, self.runtime.always
        if always:
            self.wait_for_second_call()
        else:
            self.wait_until_worth_tracing(variables)
        unused = sum(each.calls == 1 for each in self.variants[:MAX_UNUSED_TRACES])
        if (unused == MAX_UNUSED_TRACES and not always) or self.traces_made >= MAX_TRACES:
            raise Refused("the Python values that it depends on keep changing")
        self.check_ddp(variables)
        self.misses = 0
        self.traces_made += 1
        start = time.perf_counter()
        deadline = start + self.runtime.seconds_left()
        with self.runtime.own_work(), agent.sites_hidden():
            changing = self.changing_dimensions(variables)
            try:
                trace = dynamo.Trace(
                    function, variables, agent.run_variant, self.size_history, changing, deadline
                )
            except Refused:
                self.site.note_failed_trace(self.kind)
                raise
            finally:
                self.site.tracing_seconds = time.perf_counter() - start
        self.site.traces.add(trace)
        return trace

    def check_ddp(self, variables: dict[str, Any]) -> None:
        if private.is_inside_ddp() and torch.is_grad_enabled():
            modules = [each for each in variables.values() if isinstance(each, torch.nn.Module)]
            weights = [each for module in modules for each in module.parameters()]
            if sum(each.nbytes for each in weights if each.requires_grad) > 2 * DDP_BUCKET_BYTES:
                raise Refused("DDP overlaps its backward pass with communication")

    def give_up(self, variant: Variant | None, refusal: Refused, was_in_use: bool) -> None:
        """Traces no more, and gives the calls inside their chance."""
        self.may_trace = False
        if variant and variant in self.variants:
            self.variants.remove(variant)
            variant.cases.clear()
        self.agent.when_idle(self.runtime.memory.free_unused_pools)
        self.site.look_inside(refusal)
        self.site.report(refusal, was_in_use)

    def forget(self) -> None:
        for variant in self.variants:
            variant.cases.clear()
        self.variants.clear()

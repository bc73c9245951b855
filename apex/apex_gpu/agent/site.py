"""A function whose calls the agent has taken over."""

import collections
import copy
import gc
import types
import weakref
from typing import TYPE_CHECKING, Any

import torch

from . import dynamo, private
from .errors import NoRoom, Refused, RunEagerly, Watch, as_refusal, raise_if_from_signal
from .finder import Call
from .memory import Pool
from .owner import Owner
from .trampoline import Signature, Target

if TYPE_CHECKING:
    from .agent import Agent

MAX_FAILED_TRACES = 2
COSTLY_TRACE_SECONDS = 1
# Marks the copy of a function that a site calls, which must not be taken over in turn.
ORIGINAL = "The function as it is without APEX."


class Site(Target):
    """It lives in its trampoline's constants, where the garbage collector does not look.

    So it must not keep the function, its closure or any module alive.
    """

    def __init__(self, agent: "Agent", function: types.FunctionType) -> None:
        self.agent = agent
        self.function = weakref.ref(function)
        self.code = function.__code__
        self.signature = Signature(self.code)
        self.trampoline = self.signature.trampoline(self)
        dynamo.never_compile(self.trampoline)
        self.first_region = agent.runtime.modes.region
        self.seen_as: list[Call] = []
        self.owners: dict[tuple[int, bool], Owner] = {}
        self.traces = weakref.WeakSet[dynamo.Trace]()
        self.failed_traces = collections.Counter[type]()
        self.untraceable: set[type] = set()
        self.tracing_seconds = 0.0
        self.was_called = self.has_refusals = self.is_inner = False

    def __reduce__(self) -> tuple[Any, ...]:
        """For cloudpickle, which stores a function's code with its constants."""
        return copy.copy, (self.with_code(self.code),)

    def with_code(self, code: types.CodeType) -> Any:
        function: Any = self.function()
        return types.FunctionType(code, function.__globals__, closure=function.__closure__)

    def swap_code(self, old: types.CodeType, new: types.CodeType) -> bool:
        """Leaves alone code that the program has put there, as a notebook's autoreload does."""
        function = self.function()
        if not function or function.__code__ is not old:
            return False
        function.__code__ = new
        return True

    def show(self) -> bool:
        return self.swap_code(self.code, self.trampoline)

    def hide(self) -> bool:
        return self.swap_code(self.trampoline, self.code)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        agent = self.agent
        function: Any = self.function()
        original = types.FunctionType(self.code, function.__globals__, closure=function.__closure__)
        original.__doc__ = ORIGINAL
        if private.dynamo_callback() or not agent.enter():
            return original(*args, **kwargs)
        try:
            watch, result = self.try_replay(function, args, kwargs)
            if agent.has_replayed:
                return result
            # The lock keeps the calls inside eager too, while this one may yet be replayed.
            if watch:
                if agent.runtime.memory.borrowers:
                    agent.runtime.memory.repay(self)
                watch.start()
                try:
                    result = original(*args, **kwargs)
                finally:
                    watch.stop()
                agent.guarded(watch.finish, [result, args, kwargs, function.__closure__])
                return result
        finally:
            agent.leave()
        return original(*args, **kwargs)

    def try_replay(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Watch | None, Any]:
        agent = self.agent
        agent.has_replayed = False
        self.was_called = True
        owner = self.owner_of(args[0] if args else None)
        if not owner.variants and not owner.may_trace:
            return None, None
        variant = None
        try:
            variables = self.signature.variables(function, args, kwargs)
            agent.variant = variant = owner.variant_for(function, variables)
            return None, self.with_code(variant.trace.code)(*args, **kwargs)
        except RunEagerly as eager:
            return eager.watch, None
        except Exception as error:
            if agent.has_replayed:
                raise
            raise_if_from_signal(error)
            if isinstance(error, torch.OutOfMemoryError):
                agent.stop("the GPU ran out of memory")
                return None, None
            owner.give_up(variant, as_refusal(error), was_in_use=False)
        finally:
            agent.variant = None
        # What a failed trace leaves behind holds the call's tensors.
        gc.collect(1)
        return None, None

    def owner_of(self, first: object) -> Owner:
        module = first if issubclass(type(first), torch.nn.Module) else None
        key = id(module), torch.is_grad_enabled()
        owner = self.owners.get(key)
        if not owner:
            owner = self.owners[key] = Owner(self, module)
            if module is not None:
                weakref.finalize(module, self.forget_owner, key).atexit = False
        return owner

    def forget_owner(self, key: tuple[int, bool]) -> None:
        if owner := self.owners.pop(key, None):
            self.agent.when_idle(owner.forget)

    def forget(self) -> None:
        for key in list(self.owners):
            self.forget_owner(key)

    def pool_for_inference(self) -> Pool:
        """Evaluation takes turns with training, whose pool is large enough already."""
        memory = self.agent.runtime.memory
        pools = (pool for owner in self.owners.values() for pool in owner.pools if pool.is_free())
        return (None if memory.borrowers else next(pools, None)) or memory.shared_pool()

    def gradient_bytes(self) -> int:
        return sum(
            max((each.traced.gradient_bytes for each in owner.variants if each.calls), default=0)
            for (_, has_gradients), owner in self.owners.items()
            if has_gradients
        )

    def accepts(self, trace: dynamo.Trace, variables: dict[str, Any]) -> bool:
        if trace.inlined_ids.isdisjoint(self.agent.sites):
            return trace.accepts(variables)
        with self.agent.sites_hidden():
            return trace.accepts(variables)

    def note_failed_trace(self, kind: type) -> None:
        """Spares the other layers of a model the same attempt."""
        self.failed_traces[kind] += 1
        if self.failed_traces[kind] >= MAX_FAILED_TRACES and not self.traces:
            self.untraceable.add(kind)
            for owner in self.owners.values():
                owner.may_trace &= owner.kind is not kind

    def look_inside(self, refusal: Refused) -> None:
        if not self.has_refusals:
            self.has_refusals = True
            was_costly = self.tracing_seconds > COSTLY_TRACE_SECONDS and type(refusal) is not NoRoom
            skipping = self.agent.nearly_all_of(self.seen_as) if was_costly else []
            self.agent.look_inside(self.seen_as, skipping)

    def report(self, refusal: Refused, was_in_use: bool) -> None:
        self.agent.report(self.code, self.seen_as, refusal, was_in_use)


dynamo.never_compile(Site.__call__.__code__)

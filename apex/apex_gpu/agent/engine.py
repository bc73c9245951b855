"""Stands in front of autograd's engine, to see each backward pass before it starts."""

import contextlib
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from . import private
from .eager_backward import EagerBackward, Recomputed
from .history import Uses, uses_from
from .replayed_call import call_of
from .runtime import Runtime


class Request(NamedTuple):
    """The arguments of `run_backward`, under its own names."""

    tensors: Sequence[Any]
    grad_tensors: Sequence[Any]
    keep_graph: bool
    create_graph: bool
    inputs: Sequence[Any] = ()
    allow_unreachable: bool = False
    accumulate_grad: bool = False

    def oddity(self) -> str:
        if self.keep_graph or self.create_graph:
            return "its backward pass uses retain_graph or create_graph"
        return "its backward pass is for chosen inputs" if self.inputs else ""


class Engine:
    def __init__(self, runtime: Runtime) -> None:
        self.shim = runtime.shim
        self.calls = runtime.replayed_calls
        self.observations = runtime.observations
        self.recomputed = weakref.WeakSet[Recomputed]()
        self.real = private.swap_engine(self)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)

    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        if not (self.calls or self.observations or self.recomputed):
            return self.real.run_backward(*args, **kwargs)
        request = Request(*args, **kwargs)
        uses = uses_from(request.tensors)
        if self.needs_eager_nodes(request, uses):
            return EagerBackward(self, request).run()
        handles = [
            handle
            for observation in list(self.observations)
            for handle in observation.watch_backward(uses, request.oddity())
        ]
        del uses
        if not handles:
            return self.real.run_backward(*args, **kwargs)
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.shim.ending_log())
            for handle in handles:
                stack.callback(handle.remove)
            return self.real.run_backward(*args, **kwargs)

    def needs_eager_nodes(self, request: Request, uses: Uses) -> bool:
        is_needed = bool(self.recomputed) and any(map(Recomputed.order_of, uses))
        for node in uses:
            call = type(node) is not private.AccumulateGrad and call_of(node)
            if call and call.recomputed:
                is_needed = True
            elif call and call.inputs and (oddity := request.oddity() or call.oddity(node, uses)):
                call.case.note_oddity(oddity)
                is_needed = True
        return is_needed

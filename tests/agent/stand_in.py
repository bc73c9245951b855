"""Stands in for the shim and for CUDA graphs on the CPU, where an operation is a launch."""

import contextlib
import struct
import time
import types
import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from apex_gpu.agent import private
from apex_gpu.agent.launches import Kind, Launch
from apex_gpu.agent.shim import Shim
from apex_gpu.agent.tensors import tensors_in

NOT_LAUNCHES = (
    "empty",
    "new_empty",
    "set_",
    "_unsafe_view",
    "lift_fresh",
    "is_",
    "sym_",
    "_record",
)
WAITS = ("_local_scalar_dense", "equal", "nonzero")


def address(tensor):
    return tensor.untyped_storage().data_ptr()


def memory_of(tensor):
    return torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())


class StandInShim(Shim):
    def __init__(self):
        self.state = types.SimpleNamespace(launches=0, waits=0, is_on=1, memory_bytes=0)
        self.is_logging = False
        self.entries = []
        self.own_depth = 0

    def log(self, on):
        self.is_logging = bool(on)

    def take_log(self):
        entries, self.entries = self.entries, []
        return entries

    def fill_stack(self, byte):
        pass

    def hold(self):
        return self.state.is_on

    def release(self, calls):
        pass

    @contextlib.contextmanager
    def own_work(self):
        self.own_depth += 1
        try:
            yield
        finally:
            self.own_depth -= 1


class Launches(TorchDispatchMode):
    """Is on for the whole of a test, as the shim is."""

    def __init__(self, shim):
        super().__init__()
        self.shim = shim
        self.graph = None

    def __torch_dispatch__(self, operator, kinds, args=(), kwargs=None):
        kwargs, shim = kwargs or {}, self.shim
        name = operator.__name__
        if (
            kinds
            or operator.is_view
            or name.startswith(NOT_LAUNCHES)
            or operator.namespace == "prim"
        ):
            result = operator(*args, **kwargs)
            if self.graph and "empty" in name:
                self.graph.add_memory(result.zero_())
            elif self.graph and name.startswith("set_") and self.graph.is_new(result):
                self.graph.add_memory(memory_of(result).zero_())
            return result
        waits = name.startswith(WAITS)
        if not shim.own_depth:
            shim.state.waits += waits
            shim.state.launches += 1
        if shim.is_logging:
            values = private.leaves((args, kwargs))
            layouts = [(x.shape, x.stride(), x.dtype) for x in tensors_in(values)]
            numbers = [struct.pack("f", x) for x in values if type(x) in (int, float, bool)]
            kind = Kind.OTHER if waits else Kind.KERNEL
            shim.entries.append(
                Launch(kind, name, 0, repr((name, layouts)).encode(), tuple(numbers))
            )
        if self.graph:
            return self.graph.record(operator, args, kwargs)
        return operator(*args, **kwargs)


class StandInGraph:
    """Runs the recorded operations again, into the same memory."""

    def __init__(self, pool, group):
        self.pool, self.group = pool, group
        self.operations = []
        self.overwritten = []

    def is_new(self, tensor):
        return address(tensor) not in set(map(address, self.group))

    def add_memory(self, tensor):
        self.group.append(tensor.detach())

    def record(self, operator, args, kwargs):
        for tensor in private.written_arguments(operator, args, kwargs):
            self.overwritten.append((tensor.detach(), tensor.clone()))
        result = operator(*args, **kwargs)
        args, kwargs = torch.utils._pytree.tree_map_only(
            torch.Tensor, torch.Tensor.detach, (args, kwargs)
        )
        given = set(map(address, tensors_in((args, kwargs))))
        made = [None if address(x) in given else x.detach() for x in tensors_in(result)]
        self.group += [each for each in made if each is not None]
        self.operations.append((operator, args, kwargs, made))
        return result

    def replay(self):
        with torch.utils._python_dispatch._disable_current_modes(), torch.inference_mode():
            if self.pool.last_group is not self.group:
                for tensor in self.pool.last_group:
                    memory_of(tensor).fill_(0xFF)
                self.pool.last_group = self.group
            with torch._C._DisableAutocast():
                for operator, args, kwargs, made in self.operations:
                    for target, value in zip(
                        made, tensors_in(operator(*args, **kwargs)), strict=True
                    ):
                        if target is not None:
                            target.copy_(value)


class StandInPool:
    def __init__(self):
        self.last_group = []


class Stopwatch:
    def __init__(self):
        self.start = time.perf_counter()

    def stop(self):
        self.elapsed = time.perf_counter() - self.start

    def seconds(self):
        return self.elapsed


class StandInDevice:
    type = "cpu"
    device = torch.device("cpu")
    generator = torch.default_generator
    stopwatch = Stopwatch

    def __init__(self, shim):
        self.launches = Launches(shim)
        self.pools = weakref.WeakSet()

    def is_current(self):
        return private.dispatch_mode_count() == 1

    def start(self):
        pass

    def new_pool(self):
        pool = StandInPool()
        self.pools.add(pool)
        return pool

    def borrow(self, tensor):
        return tensor.detach()

    def reserved_bytes(self):
        return 0

    def allocated_bytes(self):
        return 0

    def empty_cache(self):
        pass

    def reserve(self, pool, size):
        pass

    def is_generator_busy(self):
        return False

    @contextlib.contextmanager
    def capture_stream(self, for_backward):
        self.group = []
        yield

    @contextlib.contextmanager
    def capture(self, pool):
        graph = self.launches.graph = StandInGraph(pool, self.group)
        state = self.generator.get_state()
        try:
            yield graph
        finally:
            self.launches.graph = None
            self.generator.set_state(state)
            with torch.inference_mode():
                for tensor, before in reversed(graph.overwritten):
                    tensor.data.copy_(before)

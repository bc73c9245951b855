"""Captures, memory pools and timing on the one GPU and stream that the agent serves."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Any

import torch

from . import private
from .errors import NoRoom, Refused, describe
from .shim import Shim, keep_for_ever

# A second thread that draws random numbers this often would fail during a capture.
RANDOM_WATCH_SECONDS = 0.002


class Stopwatch:
    """The longer of the CPU's and the GPU's time, without ever waiting for the GPU."""

    def __init__(self) -> None:
        self.events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
        self.events[0].record()
        self.cpu_seconds = -time.perf_counter()

    def stop(self) -> None:
        self.cpu_seconds += time.perf_counter()
        self.events[1].record()

    def seconds(self) -> float | None:
        start, end = self.events
        return max(self.cpu_seconds, start.elapsed_time(end) / 1000) if end.query() else None


class PoolMemory:
    def __init__(self, allocator: Any) -> None:
        self.pool = torch.cuda.MemPool(allocator)
        self.id = self.pool.id
        # An empty graph. PyTorch fails to capture into a pool once all of its graphs have gone.
        self.anchor: Any = None

    def __del__(self) -> None:
        """PyTorch frees a pool's memory only if the pool outlives its graphs."""
        self.anchor = None


def begin_capture(graph: Any, pool_id: Any) -> None:
    # It makes tensors that later graphs write to, outside inference mode too.
    with torch.inference_mode(False):
        graph.capture_begin(pool_id, capture_error_mode="relaxed")


class Cuda:
    type = "cuda"
    stopwatch = Stopwatch

    def __init__(self, shim: Shim) -> None:
        self.shim = shim
        self.served: tuple[int, int] | None = None

    def is_current(self) -> bool:
        """Graphs share workspaces and pools, so they may run on one stream only."""
        current = private.current_stream()
        if private.dispatch_mode_count() or current != (self.served or current):
            return False
        return not (current[1] and torch.cuda.is_current_stream_capturing())

    def start(self) -> None:
        """Serves the current device and stream from now on."""
        if self.served:
            return
        if torch.cuda.get_allocator_backend() != "native":
            raise RuntimeError("it needs PyTorch's own memory allocator")
        self.index, _ = current = private.current_stream()
        if torch.cuda.get_per_process_memory_fraction(self.index) < 1:
            raise RuntimeError("the program limits PyTorch's memory")
        self.device = torch.device("cuda", self.index)
        self.generator = torch.cuda.default_generators[self.index]
        self.stream = torch.cuda.ExternalStream(self.shim.capture_stream(), self.device)
        self.allocator = private.custom_allocator(*self.shim.allocator_functions())
        self.workspaces = self.new_pool()
        self.served = current

    def new_pool(self) -> PoolMemory:
        return PoolMemory(self.allocator)

    def borrow(self, tensor: Any) -> Any:
        """The same memory, which its pool is then free to give to other graphs."""
        owned = tensor.untyped_storage()
        storage = private.storage_at(owned.data_ptr(), self.device, owned.nbytes())
        empty = torch.empty(0, dtype=tensor.dtype, device=self.device)
        return empty.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())

    def reserved_bytes(self) -> int:
        return int(torch.cuda.memory_reserved(self.index))

    def allocated_bytes(self) -> int:
        return int(torch.cuda.memory_allocated(self.index))

    def empty_cache(self) -> None:
        torch.cuda.empty_cache()

    @contextlib.contextmanager
    def allocating_to(self, pool: Any) -> Iterator[None]:
        private.begin_allocating_to(self.index, pool)
        try:
            yield
        finally:
            private.end_allocating_to(self.index, pool)

    def reserve(self, pool: Any, size: int) -> None:
        with self.capture_stream(for_backward=False), self.allocating_to(pool):
            torch.UntypedStorage(size, device=self.device)

    def make_workspaces(self, for_backward: bool) -> None:
        """cuBLAS has one for each thread and stream, which PyTorch frees when any graph goes.

        In a pool of their own they stay mapped for the graphs that still use them.
        """

        def multiply(_: Any = None) -> None:
            matrix = torch.zeros(16, 16, device=self.device)
            torch.addmm(matrix[0], matrix, matrix @ matrix)

        with self.allocating_to(self.workspaces):
            multiply()
            if for_backward:
                value = torch.zeros((), device=self.device, requires_grad=True)
                value.register_hook(multiply)
                (value * 2).backward()

    def is_generator_busy(self) -> bool:
        if threading.active_count() == 1:
            return False
        offset = self.generator.get_offset()
        time.sleep(RANDOM_WATCH_SECONDS)
        return bool(self.generator.get_offset() != offset)

    @contextlib.contextmanager
    def capture_stream(self, for_backward: bool) -> Iterator[None]:
        program_stream = torch.cuda.current_stream()
        # Beginning a capture resets the random offset that a running graph may be reading.
        self.stream.wait_stream(program_stream)
        try:
            with torch.cuda.stream(self.stream):
                self.make_workspaces(for_backward)
                yield
        except torch.OutOfMemoryError:
            raise NoRoom from None
        finally:
            program_stream.wait_stream(self.stream)

    @contextlib.contextmanager
    def capture(self, pool: PoolMemory) -> Iterator[Any]:
        if not pool.anchor:
            with self.capture_into(pool) as anchor:
                pass
            pool.anchor = anchor
        with self.capture_into(pool) as graph:
            yield graph

    @contextlib.contextmanager
    def capture_into(self, pool: PoolMemory) -> Iterator[Any]:
        graph = torch.cuda.CUDAGraph()
        with self.recovering(graph, pool):
            begin_capture(graph, pool.id)
        try:
            yield graph
        finally:
            with self.recovering(graph, pool):
                graph.capture_end()

    @contextlib.contextmanager
    def recovering(self, graph: Any, pool: PoolMemory) -> Iterator[None]:
        """A failed capture leaves the allocator and the generator set up for capturing."""
        try:
            yield
        except RuntimeError as error:
            # PyTorch's host allocator still points to it.
            keep_for_ever(graph)
            with contextlib.suppress(RuntimeError):
                private.end_allocating_to(self.index, pool)
            empty = torch.cuda.CUDAGraph()
            begin_capture(empty, None)
            empty.capture_end()
            reason = f"its capture failed: {describe(error)}"
            self.shim.step_aside(reason)
            raise Refused(reason) from None

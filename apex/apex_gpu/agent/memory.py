"""The graphs' pools of device memory, and how large they may grow."""

import contextlib
import math
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from .errors import RunEagerly
from .shim import Shim

MIN_ALLOWANCE = 10**9
ALLOWANCE_SHARE = 0.15
# What the driver itself takes for a graph.
BYTES_PER_LAUNCH = 2048
# A few kernels on large tensors gain little, and would crowd out the rest of the model.
FREE_GROWTH = 128 << 20
GROWTH_PER_LAUNCH = 3 << 20
MIN_FIRST_BLOCK = 20 << 20


class Pool:
    """Memory for graphs of which only one is in use at a time, from forward to backward."""

    def __init__(self, memory: Any) -> None:
        self.memory = memory
        self.user: Callable[[], object] = lambda: None

    def is_free(self) -> bool:
        return self.user() is None

    def take(self, user: object) -> None:
        self.user = weakref.ref(user)

    def give_back(self) -> None:
        self.user = lambda: None


class Memory:
    def __init__(self, shim: Shim, device: Any) -> None:
        self.shim, self.device = shim, device
        self.graphs = weakref.WeakSet[Any]()
        self.pools: list[tuple[weakref.ref[Pool], Any]] = []
        self.shared: Callable[[], Pool | None] = lambda: None
        self.peak_without_graphs = 0
        # Memory that eager has no use for while some graphs are replayed, and those graphs' cases.
        self.borrowed = 0
        self.borrowers = weakref.WeakSet[Any]()

    def new_pool(self, first_block: int = 0) -> Pool:
        """Tensors that divide one block waste less than those that each ask for their own."""
        pool = Pool(self.device.new_pool())
        self.pools.append((weakref.ref(pool), pool.memory))
        if first_block > MIN_FIRST_BLOCK:
            self.device.reserve(pool.memory, first_block)
        return pool

    def shared_pool(self) -> Pool:
        """Results are copied out at once, so all graphs without a backward pass can share one."""
        pool = self.shared() or self.new_pool()
        self.shared = weakref.ref(pool)
        return pool

    def free_unused_pools(self) -> None:
        """A pool's memory is kept until here, so that it goes after its graphs."""
        self.pools = [(pool, memory) for pool, memory in self.pools if pool()]

    def reserved_without_graphs(self) -> int:
        return int(self.device.reserved_bytes() - self.shim.state.memory_bytes)

    def note_peak(self) -> None:
        self.peak_without_graphs = max(self.peak_without_graphs, self.reserved_without_graphs())

    def allowance(self) -> int:
        return max(MIN_ALLOWANCE, int(ALLOWANCE_SHARE * self.peak_without_graphs))

    def limit(self) -> int:
        launches = sum(graph.launch_count for graph in self.graphs)
        borrowed = self.borrowed if self.borrowers else 0
        return max(0, self.allowance() + borrowed - BYTES_PER_LAUNCH * launches)

    @contextlib.contextmanager
    def growing(self, launches: float = math.inf) -> Iterator[None]:
        """Lets the pools grow, by no more than a graph of so many launches is worth."""
        self.free_unused_pools()
        self.note_peak()
        worth = self.shim.state.memory_bytes + FREE_GROWTH + GROWTH_PER_LAUNCH * launches
        self.shim.state.memory_limit = int(min(self.limit(), worth))
        if not self.shim.hold():
            raise RunEagerly
        try:
            yield
        finally:
            self.shim.release(0)

    def borrow(self, borrower: Any, still_needed: int) -> None:
        """Frees what PyTorch has cached for eager's activations, and lets graphs have as much."""
        self.free_unused_pools()
        self.note_peak()
        self.device.empty_cache()
        needed = max(self.reserved_without_graphs(), self.device.allocated_bytes() + still_needed)
        self.borrowed = max(0, self.peak_without_graphs - needed)
        self.borrowers.add(borrower)

    def is_overdrawn(self) -> bool:
        most = self.peak_without_graphs + self.allowance()
        return bool(self.device.reserved_bytes() > most)

    def repay(self, site: Any) -> None:
        """Before an eager call, which needs that memory again."""
        for case in list(self.borrowers):
            if case.variant.owner.site is site:
                self.borrowers.discard(case)
                case.graphs = []
                self.free_unused_pools()

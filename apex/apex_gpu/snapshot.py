"""What every renderer draws from: all that is known at one moment, as plain values."""

from dataclasses import dataclass

from apex_gpu.ring.state import Identity, State


@dataclass(frozen=True)
class Kernel:
    name: str
    symbol: str
    launches: int


@dataclass(frozen=True)
class Process:
    identity: Identity
    state: State
    kernels: list[Kernel]


@dataclass(frozen=True)
class Snapshot:
    processes: list[Process]
    problems: list[str]

    @property
    def simulated(self) -> bool:
        return any(process.identity.simulated for process in self.processes)

    def total(self, counter: str) -> int:
        return sum(process.state.counters.get(counter, 0) for process in self.processes)

"""What a program gives the worker."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

Size = TypeVar("Size")


@dataclass(frozen=True)
class Settings:
    rehearsal: bool = False  # tiny sizes on the CPU, to check the harness
    peer: str = ""  # "graph" or "compile": what a user could do by hand instead
    deterministic: bool = False  # PyTorch's deterministic algorithms
    scale: float = 1.0  # of a whole program's data

    def size(self, full: Size, tiny: Size) -> Size:
        return tiny if self.rehearsal else full


@dataclass
class Workload:
    step: Callable[[], Any]  # returns the step's output; for training, the loss
    wait: Callable[[], object]  # until the GPU is idle
    weights: Callable[[], list[Any]]  # with buffers and the generators' states
    to_numpy: Callable[[Any], Any]
    gpu_name: str
    gpu_uuid: str | None
    framework: str
    # Runs a function under the framework's profiler: each kernel's name and seconds.
    profile: Callable[[Callable[[], None]], list[tuple[str, float]]] | None = None
    latencies: list[float] = field(default_factory=list)  # a server adds each request's seconds
    close: Callable[[], None] = lambda: None

"""GPU time for each kernel, estimated from the launches that the shim timed."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from apex_gpu.analysis.markers import GRAPH, Array
from apex_gpu.analysis.names import short_name
from apex_gpu.model.snapshot import Kernel

# With less of the launches' kernels sampled, a total would be a guess.
LEAST_COVERAGE = 0.7
OUTLIER_FACTOR = 5


@dataclass
class _Samples:
    count: int = 0
    total: float = 0.0
    longest: float = 0.0
    second_longest: float = 0.0

    def add(self, seconds: float) -> None:
        self.count += 1
        self.total += seconds
        if seconds > self.second_longest:
            self.second_longest, self.longest = sorted((self.longest, seconds))

    def mean(self) -> float:
        """A lone outlier is a descheduled thread. One that recurs is the kernel on larger data."""
        is_lone = self.count > 2 and self.longest > OUTLIER_FACTOR * self.second_longest
        return (self.total - is_lone * self.longest) / (self.count - is_lone)


class GpuTime:
    def __init__(self) -> None:
        self._samples: dict[int, _Samples] = {}  # by name
        self.graph_names: set[int] = set()

    def add(self, subjects: Array, nanoseconds: Array) -> None:
        for name, seconds in zip(subjects.tolist(), (nanoseconds * 1e-9).tolist(), strict=True):
            if name not in self._samples:
                self._samples[name] = _Samples()
            self._samples[name].add(seconds)

    def _pooled(self, names: Iterable[int]) -> tuple[int, float]:
        """The number of samples, and their mean."""
        count, total = 0, 0.0
        for name in names:
            if samples := self._samples.get(name):
                count += samples.count
                total += samples.mean() * samples.count
        return count, total / (count or 1)

    def kernels(self, symbols: Sequence[str], launches: Sequence[int]) -> list[Kernel]:
        # A module that is loaded again may bring its names again.
        indices: dict[str, list[int]] = {}
        for index, (symbol, count) in enumerate(zip(symbols, launches, strict=False)):
            if count:
                indices.setdefault(symbol, []).append(index)
        kernels, uses = [], Counter[str]()
        for symbol, names in indices.items():
            name = short_name(symbol)
            uses[name] += 1
            name += f" #{uses[name]}" if uses[name] > 1 else ""
            count, (samples, mean) = sum(launches[each] for each in names), self._pooled(names)
            kernels.append(Kernel(name, symbol, count, samples, mean * count if samples else None))
        return sorted(kernels, key=lambda each: (-(each.gpu_seconds or 0), -each.launches))

    def total_seconds(self, token_counts: Mapping[int, int]) -> float | None:
        """Launches of a kernel with no sample yet are taken to be like the others."""
        seconds = covered = 0.0
        for token, launches in token_counts.items():
            samples, mean = self._pooled(self.graph_names if token == GRAPH else (token,))
            if samples:
                seconds += launches * mean
                covered += launches
            elif token == GRAPH:
                return None  # A replay may hold any amount of work.
        total = sum(token_counts.values())
        return seconds * total / covered if covered and covered >= LEAST_COVERAGE * total else None

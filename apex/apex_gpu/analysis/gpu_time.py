"""GPU time for each kernel, estimated from the launches that the shim timed."""

from collections.abc import Mapping, Sequence

import numpy as np

from apex_gpu.analysis.markers import GRAPH, Array
from apex_gpu.analysis.names import short_name
from apex_gpu.snapshot import Kernel

# With less of the launches' kernels sampled, a total would be a guess.
LEAST_COVERAGE = 0.7


class GpuTime:
    def __init__(self) -> None:
        self._samples: dict[int, tuple[int, float]] = {}  # by name: count, seconds
        self.graph_names: set[int] = set()

    def add(self, subjects: Array, nanoseconds: Array) -> None:
        counts, sums = np.bincount(subjects), np.bincount(subjects, nanoseconds * 1e-9)
        for name in np.flatnonzero(counts).tolist():
            count, seconds = self._samples.get(name, (0, 0.0))
            self._samples[name] = count + int(counts[name]), seconds + float(sums[name])

    def kernels(self, symbols: Sequence[str], launches: Sequence[int]) -> list[Kernel]:
        # A module that is loaded again may bring its names again.
        totals: dict[str, tuple[int, int, float]] = {}
        for index, (symbol, count) in enumerate(zip(symbols, launches, strict=False)):
            if count:
                samples, seconds = self._samples.get(index, (0, 0.0))
                before = totals.get(symbol, (0, 0, 0.0))
                totals[symbol] = before[0] + count, before[1] + samples, before[2] + seconds
        kernels, uses = [], dict[str, int]()
        for symbol, (count, samples, seconds) in totals.items():
            name = short_name(symbol)
            uses[name] = uses.get(name, 0) + 1
            name += f" #{uses[name]}" if uses[name] > 1 else ""
            estimate = seconds / samples * count if samples else None
            kernels.append(Kernel(name, symbol, count, samples, estimate))
        return sorted(kernels, key=lambda each: (-(each.gpu_seconds or 0), -each.launches))

    def total_seconds(self, token_counts: Mapping[int, int]) -> float | None:
        """Launches of a kernel with no sample yet are taken to be like the others."""
        seconds = covered = 0.0
        for token, launches in token_counts.items():
            names = self.graph_names if token == GRAPH else (token,)
            sampled = [self._samples[name] for name in names if name in self._samples]
            if sampled:
                seconds += (
                    launches * sum(each[1] for each in sampled) / sum(each[0] for each in sampled)
                )
                covered += launches
            elif token == GRAPH:
                return None  # A replay may hold any amount of work.
        total = sum(token_counts.values())
        return seconds * total / covered if covered and covered >= LEAST_COVERAGE * total else None

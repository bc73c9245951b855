"""Bounds what a run keeps of its ended processes: a job may start any number."""

from collections import Counter
from dataclasses import replace
from heapq import nlargest

from apex_gpu._reader import lib
from apex_gpu.analysis.names import short_name
from apex_gpu.analysis.process import ProcessAnalysis
from apex_gpu.model.figures import SUMMED
from apex_gpu.model.snapshot import Kernel, Process, Unlisted
from apex_gpu.ring.layout import MAX_NAMES

MOST_LISTED = 256
# The summary names the last to fail and those that took most memory. The others go by launches.
LATEST, LARGEST = 128, 8
OTHER_KERNELS = Kernel(short_name(""), "", 0, 0, None)


class EndedProcesses:
    def __init__(self) -> None:
        self._listed: dict[str, ProcessAnalysis] = {}  # by Identity.id, the latest last
        self._count = self._records_dropped = self._symbol_characters = 0
        self._counters, self._inline_launches = Counter[str](), Counter[str]()
        self._gpus: set[str] = set()
        self._kernels: dict[str, Kernel] = {}  # by symbol

    def add(self, process: ProcessAnalysis) -> str | None:
        """Returns the id of the process, if any, that is only in the sums from now on."""
        self._listed[process.identity.id] = process
        if len(self._listed) <= MOST_LISTED:
            return None
        earlier = list(self._listed.values())[:-LATEST]
        largest = {each.identity.id for each in nlargest(LARGEST, earlier, key=_memory)}
        others = (each for each in earlier if each.identity.id not in largest)
        least = min(others, key=lambda each: each.state.work)
        self._add_to_sums(self._listed.pop(least.identity.id).snapshot())
        return least.identity.id

    def _add_to_sums(self, process: Process) -> None:
        state = process.state
        self._count += 1
        self._records_dropped += state.records_dropped
        self._counters.update({name: state.counters.get(name, 0) for name in SUMMED})
        self._inline_launches.update(state.inline_launches)
        self._gpus.update(state.gpus)
        for kernel in process.kernels:
            self._add_kernel(kernel)

    def _add_kernel(self, kernel: Kernel) -> None:
        """The sums have as much room for names as one process has."""
        if kernel.symbol not in self._kernels:
            self._symbol_characters += len(kernel.symbol)
            if len(self._kernels) < MAX_NAMES and self._symbol_characters <= lib.APEX_NAME_BYTES:
                self._kernels[kernel.symbol] = kernel
                return
        so_far = self._kernels.get(kernel.symbol) or self._kernels.get("", OTHER_KERNELS)
        seconds = [each.gpu_seconds for each in (so_far, kernel) if each.gpu_seconds is not None]
        self._kernels[so_far.symbol] = replace(
            so_far,
            launches=so_far.launches + kernel.launches,
            gpu_samples=so_far.gpu_samples + kernel.gpu_samples,
            gpu_seconds=sum(seconds) if seconds else None,
        )

    def unlisted(self) -> Unlisted:
        return Unlisted(
            count=self._count,
            counters=dict(self._counters),
            inline_launches=dict(self._inline_launches),
            records_dropped=self._records_dropped,
            gpus=sorted(self._gpus),
            kernels=list(self._kernels.values()),
        )


def _memory(process: ProcessAnalysis) -> tuple[bool, int]:
    counters = process.state.counters
    return bool(counters.get("oom_count")), counters.get("peak_live_bytes", 0)

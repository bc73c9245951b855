"""All that is known about one process."""

import numpy as np

from apex_gpu.analysis.energy import Meter, StepSpan
from apex_gpu.analysis.gpu_time import GpuTime
from apex_gpu.analysis.markers import Array
from apex_gpu.analysis.memory import MemoryAnalysis
from apex_gpu.analysis.names import short_name
from apex_gpu.analysis.replays import Replays
from apex_gpu.analysis.steps import Pattern, Progress, StepFinder, Usage
from apex_gpu.analysis.verdict import find_verdict
from apex_gpu.analysis.window import ALLOCATION, COPY, IDLE, SYNC, WAITS
from apex_gpu.model.events import Update
from apex_gpu.model.snapshot import Kernel, Operation, Process, Steps, TimeUse
from apex_gpu.ring.layout import DEFERRED, FAILED, MAX_NAMES, RECORD, Kind, Records

LAST_OPERATIONS = 16
CALL_NAMES = {kind.value: kind.name.lower() for kind in Kind if kind != Kind.GPU_TIME}


def _step_seconds(usage: Usage, main: Pattern) -> float:
    """A mean, as a host that runs ahead of the GPU has many short steps and a few long ones."""
    return usage.seconds / usage.stretches if usage.stretches else float(main.recent_seconds.mean())


class ProcessAnalysis:
    def __init__(self, first: Update, horizon: float | None) -> None:
        self.identity, self.state = first.identity, first.state
        self.meter = Meter()
        self.memory = MemoryAnalysis(first.identity)
        self._names: list[str] = []
        self._is_device_copy = np.zeros(MAX_NAMES, bool)
        self._gpu_time = GpuTime()
        self._replays = Replays()
        self._finder: StepFinder | None = StepFinder(horizon)
        self._last_records: Records = np.empty(0, RECORD)
        self._records_seen = self._records_lost = self._launches_seen = 0
        self._progress: Progress | None = None
        self._kernels: list[Kernel] | None = None

    def add(self, update: Update) -> None:
        for name in update.new_names[: MAX_NAMES - len(self._names)]:
            self._is_device_copy[len(self._names)] = "DtoD" in name
            self._replays.add_name(len(self._names), name)
            if name.startswith("cuGraphLaunch"):
                self._gpu_time.graph_names.add(len(self._names))
            self._names.append(name)
        if len(update.records) or update.state.name_launches != self.state.name_launches:
            self._kernels = None
        self.state = update.state
        self.memory.add(update.state)
        if self._finder is None:
            return
        if update.lost:
            self._records_lost += update.lost
            self._finder.mark_loss()
        if len(update.records):
            self._progress = None
            self._add_records(update.records, self._finder)
        if not self.state.alive:
            self.finish()

    def finish(self) -> None:
        """Settles the figures and frees the window, as no more records will come."""
        if self._finder:
            self._progress, self._finder = self._finder.update(final=True), None

    def _add_records(self, records: Records, finder: StepFinder) -> None:
        kind, subject = records["kind"].copy(), records["subject"].astype(np.int32)
        subject[(subject < 0) | (subject >= MAX_NAMES)] = 0
        is_sample = kind == Kind.GPU_TIME.value
        self._gpu_time.add(subject[is_sample], records["amount"][is_sample])
        self._records_seen += len(records)

        calls = np.flatnonzero((kind >= Kind.LAUNCH.value) & (kind <= max(Kind)) & ~is_sample)
        latest = [*self._last_records.tolist(), *records[calls[-LAST_OPERATIONS:]].tolist()]
        self._last_records = np.array(latest[-LAST_OPERATIONS:], RECORD)
        kind, subject = kind[calls], subject[calls]
        is_host_copy = (kind == Kind.COPY.value) & ~self._is_device_copy[subject]
        columns = {
            "kind": kind,
            "subject": subject,
            "object": records["object"][calls],
            "amount": records["amount"][calls],
            "time": self._since_start(records["time"][calls]),
            "seconds": records["duration"][calls] / self.identity.ticks_per_second,
            "is_wait": is_host_copy | (kind == Kind.SYNC.value),
        }
        for turn in self._replays.spelled_out(columns):
            self._launches_seen += int(np.count_nonzero(turn["kind"] <= Kind.GRAPH.value))
            finder.add(turn)

    def _since_start(self, ticks: Array) -> Array:
        elapsed = (ticks - np.uint64(self.identity.start_ticks)).view(np.int64)
        return elapsed / self.identity.ticks_per_second

    def _current(self) -> Progress:
        if self._progress is None:
            assert self._finder
            self._progress = self._finder.update(final=False)
        return self._progress

    def step_span(self) -> StepSpan | None:
        progress, start = self._current(), self.identity.start_unix_ns / 1e9
        main = progress.main
        if main is None or not len(main.recent_seconds):
            return None
        mean = _step_seconds(progress.usage, main)
        return StepSpan(start + main.steady_since, start + main.last_time, mean)

    def snapshot(self) -> Process:
        if self._kernels is None:
            self._kernels = self._gpu_time.kernels(self._names, self.state.name_launches)
        progress, span = self._current(), self.step_span()
        use, steps = self._time_use(progress.usage), self._steps(progress)
        utilization = self.meter.utilization(*(span[:2] if span else (0, np.inf)))
        return Process(
            identity=self.identity,
            state=self.state,
            kernels=self._kernels,
            steps=steps,
            time_use=use,
            verdict=find_verdict(use, utilization, self.state) if use else None,
            energy=self.meter.energy(span),
            last_operations=self._last_operations(),
            memory=self.memory.snapshot(steps),
        )

    def _steps(self, progress: Progress) -> Steps | None:
        main = progress.main
        if main is None or not len(main.recent_seconds):
            return None
        missed_launches = self._records_lost * self._launches_seen / self._records_seen
        return Steps(
            count=main.count + round(missed_launches / main.length),
            other_count=progress.other_count,
            launches=main.length,
            seconds=_step_seconds(progress.usage, main),
            recent_seconds=main.recent_seconds.tolist(),
            last_unix_time=self.identity.start_unix_ns / 1e9 + main.last_time,
            replayed_share=float(main.recent_replayed_shares.mean()),
        )

    def _time_use(self, usage: Usage) -> TimeUse | None:
        if usage.seconds <= 0 or not usage.launches:
            return None
        shares = np.clip(usage.spent / usage.seconds, 0, 1).tolist()
        computing = {
            token: count
            for token, count in usage.token_counts.items()
            if "nccl" not in self._name(token)
        }
        gpu_seconds = usage.seconds * max(1, len(self.state.gpus))
        busy, compute = map(self._gpu_time.total_seconds, (usage.token_counts, computing))
        return TimeUse(
            seconds=usage.seconds,
            launches=usage.launches,
            waits=round(usage.spent[WAITS]),
            sync_share=shares[SYNC],
            copy_share=shares[COPY],
            allocation_share=shares[ALLOCATION],
            idle_share=shares[IDLE],
            gpu_busy_share=None if busy is None else min(1.0, busy / gpu_seconds),
            gpu_compute_share=None if compute is None else min(1.0, compute / gpu_seconds),
        )

    def _name(self, index: int) -> str:
        return self._names[index] if index < len(self._names) else ""

    def _last_operations(self) -> list[Operation]:
        columns = self._last_records[["kind", "subject", "time", "flags"]].tolist()
        return [
            Operation(
                CALL_NAMES[kind],
                short_name(self._name(subject)),
                self.identity.seconds(max(0, self.state.ticks - time)),
                deferred=bool(flags & DEFERRED),
                failed=bool(flags & FAILED),
            )
            for kind, subject, time, flags in columns
        ]

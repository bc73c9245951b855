"""Finds the jobs in each snapshot, and governs them."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from apex_gpu.analysis.nvml import Nvml
from apex_gpu.errors import ApexError, say
from apex_gpu.model.snapshot import Governing, Process, Snapshot
from apex_gpu.services.governor.errors import NEEDS_ROOT, Failure
from apex_gpu.services.governor.folder import create_state_folder
from apex_gpu.services.governor.job import Claim, GovernedJob
from apex_gpu.services.governor.options import GovernorOptions
from apex_gpu.services.governor.status import StatusFile

REMEMBERED_JOBS = 64

JobKey = tuple[int, str]


def load_nvml(simulate: bool) -> Nvml:
    """Raises ApexError, so that a simulated run cannot reach a real GPU."""
    nvml = Nvml(simulate)
    if simulate and not nvml.simulated:
        raise ApexError("the simulator's NVML did not load; try `apex doctor`")
    return nvml


def open_state_folder(simulated: bool) -> Path:
    try:
        return create_state_folder(simulated)
    except OSError as error:
        if isinstance(error, PermissionError) and not simulated and os.geteuid() != 0:
            raise ApexError(NEEDS_ROOT) from error
        raise ApexError(f"the governor cannot use {error.filename}: {error.strerror}") from error


class Governor:
    """Use it in a `with` block, whose end restores every GPU. Starting raises ApexError."""

    def __init__(
        self,
        options: GovernorOptions,
        simulate: bool,
        on_end: Callable[[Governing], None] | None = None,
    ) -> None:
        self._options, self._on_end = options, on_end
        self._jobs: dict[JobKey, GovernedJob] = {}
        self._ended: deque[Governing] = deque(maxlen=REMEMBERED_JOBS)
        self._claim: Claim | None = None
        self._file: StatusFile | None = None
        self._next_step = 0.0
        self._nvml = load_nvml(simulate)
        self._simulated = self._nvml.simulated
        self._folder = None if options.dry_run else open_state_folder(self._simulated)
        if not self._start():
            say(f"jobs run ungoverned until NVML starts ({self._nvml.error})")

    def _start(self) -> bool:
        has_started = self._nvml.start()
        if has_started and self._folder and not self._claim:
            self._enable_changes(self._folder)
        return has_started

    def _enable_changes(self, folder: Path) -> None:
        from apex_gpu.services.governor.changing.journal import recover
        from apex_gpu.services.governor.changing.lease import Lease

        for uuid, obstacle in recover(folder):
            if obstacle is None:
                say(f"restored {uuid}, which an earlier governor had left changed")
            elif isinstance(obstacle, Failure):
                say(str(obstacle))
        self._claim = partial(Lease, folder, self._simulated, self._options.timeout)
        self._file = StatusFile(folder)

    def __enter__(self) -> "Governor":
        return self

    def __exit__(self, *_: object) -> None:
        for key in list(self._jobs):
            self._end(key)
        if self._file:
            self._file.remove()

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_step

    @property
    def seconds_until_due(self) -> float:
        return max(0.0, self._next_step - time.monotonic())

    def statuses(self) -> list[Governing]:
        return [*self._ended, *(job.status() for job in self._jobs.values())]

    def step(self, snapshot: Snapshot) -> None:
        self._next_step = time.monotonic() + self._options.step_seconds
        if not self._start():
            return
        jobs = dict(_jobs(snapshot))
        for key in self._jobs.keys() - jobs.keys():
            self._end(key)
        for key, members in jobs.items():
            if key not in self._jobs:
                self._jobs[key] = GovernedJob(self._options, self._claim)
            used = {uuid for each in members for uuid in each.state.gpus}
            self._jobs[key].step(members, [gpu for gpu in snapshot.gpus if gpu.uuid in used])
        if self._file:
            self._file.publish(self.statuses())

    def _end(self, key: JobKey) -> None:
        job = self._jobs.pop(key)
        job.end()
        self._ended.append(job.status())
        if self._on_end:
            self._on_end(self._ended[-1])


def _jobs(snapshot: Snapshot) -> Iterator[tuple[JobKey, list[Process]]]:
    """Those that have run a kernel. Any user can claim any job id, so the owner is part of it."""
    jobs: dict[JobKey, list[Process]] = {}
    for process in snapshot.processes:
        if process.state.alive:
            who = process.identity
            jobs.setdefault((who.uid, who.job or who.run), []).append(process)
    return (job for job in jobs.items() if any(each.state.gpus for each in job[1]))

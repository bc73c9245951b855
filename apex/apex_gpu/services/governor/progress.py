"""Decides whether a job's steps can be trusted to show a slow-down."""

from collections.abc import Sequence
from typing import NamedTuple

from apex_gpu.model.snapshot import Gpu, Process
from apex_gpu.services.governor.windows import Sample

# Ranks wait for each other, so their steps take the same time.
LOCKSTEP = 1.1
LEAST_SLACK = 0.05
UTILIZATION_WEIGHT = 0.1
PAUSE_STEPS, PAUSE_WINDOWS = 4, 0.4
SAME_STEP = 1.1


class Hold(Exception):
    """The GPUs are to stay as they were found. The message says why, in few distinct ways."""


class Workload(NamedTuple):
    leader: str
    processes: int
    launches: int

    def resembles(self, other: "Workload") -> bool:
        fewer, more = sorted((self.launches, other.launches))
        return self[:2] == other[:2] and more <= SAME_STEP * fewer


class Progress:
    def __init__(self, budget: float, window_seconds: float) -> None:
        self._most_slack = max(budget, LEAST_SLACK)
        self._patience = PAUSE_WINDOWS * window_seconds
        self._utilization: float | None = None
        self.now = 0.0  # on the leader's clock, which drifts from this process's

    def read(self, processes: Sequence[Process], gpus: Sequence[Gpu]) -> tuple[Workload, Sample]:
        """Takes those that have run a kernel. Raises Hold."""
        active = [each for each in processes if not each.is_idle]
        if not active:
            raise Hold("the job is idle")
        leader = min(active, key=lambda each: (each.identity.start_unix_ns, each.identity.id))
        self.now = leader.identity.unix_time(leader.state.ticks)
        _check_lockstep(active)
        steps = leader.steps
        assert steps
        if self.now - steps.last_unix_time > self._patience + PAUSE_STEPS * steps.seconds:
            raise Hold("the job's steps have paused")
        self._check_slack(active, gpus)
        counters = [gpu.energy_joules for gpu in gpus if gpu.energy_joules is not None]
        if len(counters) < len(gpus):
            raise Hold("NVML gives no energy counter")
        workload = Workload(leader.identity.id, len(active), steps.launches)
        return workload, Sample(self.now, sum(counters), steps.count, steps.last_unix_time)

    def _check_slack(self, processes: Sequence[Process], gpus: Sequence[Gpu]) -> None:
        """Where host and GPU both wait, as for requests, a slower GPU only shortens the wait."""
        latest = min(gpu.utilization or 0 for gpu in gpus)
        before = latest if self._utilization is None else self._utilization
        self._utilization = before + UTILIZATION_WEIGHT * (latest - before)
        pauses = max(each.time_use.idle_share if each.time_use else 1 for each in processes)
        if min(pauses, 1 - self._utilization) > self._most_slack:
            raise Hold("the job waits for requests or input, which would hide a slow-down")


def _check_lockstep(processes: Sequence[Process]) -> None:
    seconds = [each.steps.seconds for each in processes if each.steps]
    if len(seconds) < len(processes):
        raise Hold("no repeating steps have been found")
    if max(seconds) > LOCKSTEP * min(seconds):
        raise Hold("the job's processes do not step together")
    # Two governors would each measure their baseline while the other slowed the job down.
    if max(each.identity.world_size for each in processes) > len(processes):
        raise Hold("some of the job's ranks are on another node or under another `apex run`")

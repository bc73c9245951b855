"""What one launch costs its caller, with and without APEX."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

from apex_gpu.bench.contenders import BASELINE, Contender
from apex_gpu.bench.worker_group import WorkerGroup, running, share_deferred, timed_turns
from apex_gpu.bench.workspace import LAUNCHER, Workspace
from apex_gpu.support.intervals import Interval, mean_interval

# Each pattern and, in turns, how long APEX gets to judge it before the timing starts.
PATTERNS = {"bursts": 6, "sustained": 2, "changing": 1, "synchronized": 3}
ADDED_COST_TURNS = 2


@dataclass
class LaunchResult:
    """Times are in seconds."""

    error: str | None = None
    rounds: dict[str, list[float]] = field(default_factory=dict)
    share_deferred: dict[str, float | None] = field(default_factory=dict)  # by pattern
    added_mean: Interval | None = None  # over the driver's own function, in the same process
    added_median: float | None = None

    def medians(self) -> dict[str, float]:
        return {name: median(values) for name, values in self.rounds.items()}


def measure_launches(
    contenders: Sequence[Contender], space: Workspace, rounds: int, seconds: float
) -> dict[str, LaunchResult]:
    results = {each.name: LaunchResult() for each in contenders}
    command = [str(space.compile(LAUNCHER))]
    groups = [WorkerGroup(each, space, "launch", command) for each in contenders]
    with running(groups):
        for group in groups:
            group.expect_turns_of(rounds * seconds)
        for pattern, settling_turns in PATTERNS.items():
            for group in groups:
                for _ in range(settling_turns if group.contender.apex else 1):
                    group.ask(pattern, seconds=seconds)
            for group in timed_turns(groups, rounds):
                for reply in group.ask(pattern, seconds=seconds):
                    for name, value in reply.items():
                        results[group.name].rounds.setdefault(name, []).append(value)
            for group in groups:
                results[group.name].share_deferred[pattern] = share_deferred(group.counted)
        for group in filter(_never_defers, groups):
            for reply in group.ask("added", seconds=ADDED_COST_TURNS * rounds * seconds):
                results[group.name].added_mean = mean_interval(reply["differences"])
                results[group.name].added_median = median(reply["differences"])
    for group in groups:
        results[group.name].error = group.measurement.error
    return results


def _never_defers(group: WorkerGroup) -> bool:
    """Only then may a process call the driver past APEX. The baseline shows the method's error."""
    contender = group.contender
    observes = "--observe" in contender.options or contender.environment.get("APEX_OBSERVE") == "1"
    return observes or contender.name == BASELINE

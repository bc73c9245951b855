"""What one launch costs its caller, with and without APEX."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

from apex_gpu.bench.contenders import BASELINE, Contender, rotated
from apex_gpu.bench.worker_group import (
    Team,
    dismiss,
    killed_afterwards,
    share_deferred,
    wait_until_ready,
)
from apex_gpu.bench.workspace import Workspace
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
    with killed_afterwards() as teams:
        for contender in contenders:
            teams.append(Team(contender, space, "launch"))
            teams[-1].start([str(space.launcher)])
        wait_until_ready(teams)
        for team in teams:
            team.expect_turns_of(rounds * seconds)
        for pattern, settling_turns in PATTERNS.items():
            for team in teams:
                for _ in range(settling_turns if team.contender.apex else 1):
                    team.ask(pattern, seconds=seconds)
            before = {team: team.shim_counters() for team in teams}
            for round_number in range(rounds):
                for team in rotated(teams, round_number):
                    for reply in team.ask(pattern, seconds=seconds):
                        for name, value in reply.items():
                            results[team.contender.name].rounds.setdefault(name, []).append(value)
            for team in teams:
                share = share_deferred(team.shim_counters() - before[team])
                results[team.contender.name].share_deferred[pattern] = share
        for team in filter(_never_defers, teams):
            for reply in team.ask("added", seconds=ADDED_COST_TURNS * rounds * seconds):
                results[team.contender.name].added_mean = mean_interval(reply["differences"])
                results[team.contender.name].added_median = median(reply["differences"])
        dismiss(teams)
        for team in teams:
            results[team.contender.name].error = team.measurement.error
    return results


def _never_defers(team: Team) -> bool:
    """Only then may a process call the driver past APEX. The baseline shows the method's error."""
    contender = team.contender
    observes = "--observe" in contender.options or contender.environment.get("APEX_OBSERVE") == "1"
    return observes or contender.name == BASELINE

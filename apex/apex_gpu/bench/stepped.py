"""One program under several contenders: long-lived processes that take turns."""

import json
import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from apex_gpu.bench.catalog import Program
from apex_gpu.bench.contenders import Contender, rotated
from apex_gpu.bench.results import ProgramResult
from apex_gpu.bench.turn_energy import TurnEnergy
from apex_gpu.bench.worker_group import (
    Team,
    ask_together,
    dismiss,
    killed_afterwards,
    share_deferred,
    wait_until_ready,
)
from apex_gpu.bench.workspace import Workspace

WORKER = "apex_gpu.bench.programs.worker"


@dataclass(frozen=True)
class Schedule:
    rounds: int
    seconds: float  # of the baseline's turn; the others take the same number of steps
    warm_up: float  # likewise
    rehearsal: bool = False
    record: Path | None = None


def entrants(program: Program, contenders: Sequence[Contender]) -> list[Contender]:
    return [each for each in contenders if not each.peer or each.peer in program.peers]


class Contest:
    def __init__(
        self, program: Program, contenders: Sequence[Contender], space: Workspace, plan: Schedule
    ) -> None:
        self._program, self._space, self._plan = program, space, plan
        self.teams = [Team(each, space, program.name) for each in entrants(program, contenders)]
        self._baseline = self.teams[0]
        self.result = ProgramResult(program.name, program.group, program.about)
        self.result.contenders = {team.contender.name: team.measurement for team in self.teams}

    def start(self) -> None:
        program, cores = self._program, sorted(os.sched_getaffinity(0))
        for index, team in enumerate(self.teams):
            settings = json.dumps({"rehearsal": self._plan.rehearsal, "peer": team.contender.peer})
            command = [self._space.python, "-m", WORKER, program.builder, settings]
            # A core each, so that their imports overlap.
            core = cores[-1 - index % len(cores)] if program.one_core else None
            for _ in range(program.copies):
                team.start(command, program.environment, core, self._plan.record)

    def run(self) -> ProgramResult:
        if steps := self.warm_up():
            self.result.framework = self._baseline.descriptions[0]["framework"]
            self.result.steps_per_turn = steps
            self._timed_rounds(steps)
            self._record_outcome()
        dismiss(self.teams)
        return self.result

    def warm_up(self, teams_at_once: int = 1) -> int | None:
        """Returns the steps in a turn, or None if the baseline failed."""
        done, steps, spent = 0, 2, 0.0
        while True:
            replies = self._baseline.ask("run", steps=steps)
            if not replies:
                return None
            seconds = max(reply["seconds"] for reply in replies)
            done, spent, step_seconds = done + steps, spent + seconds, seconds / steps
            if spent >= self._plan.warm_up and done > 2:
                break
            steps = max(1, min(8 * done, math.ceil((self._plan.warm_up - spent) / step_seconds)))
            steps = max(steps, done // 4)
        for team in self.teams:
            team.expect_turns_of(teams_at_once * max(spent, self._plan.seconds))
        others = self.teams[1:]
        ask_together((team for team in others if not team.contender.apex), "run", steps=done)
        # APEX judges from what it sees, so it warms up undisturbed.
        for team in others:
            if team.contender.apex:
                team.ask("run", steps=done)
        return max(1, round(self._plan.seconds / step_seconds))

    def _timed_rounds(self, steps: int) -> None:
        lead_in = math.ceil(steps / 20)
        steps_per_turn = (steps + lead_in) * self._program.copies
        counters_before = {team: team.shim_counters() for team in self.teams}
        trees = {team: team.trees() for team in self.teams}
        cpu_seconds: defaultdict[Team, float] = defaultdict(float)
        energy = TurnEnergy(self._baseline.descriptions[0]["gpu_uuid"])
        for round_number in range(self._plan.rounds):
            for team in rotated(self.teams, round_number):
                if not team.is_working:
                    continue
                cpu_seconds[team] -= sum(tree.cpu_seconds() for tree in trees[team])
                replies = team.ask("run", steps=steps, lead_in=lead_in)
                busy_seconds = max((reply["busy_seconds"] for reply in replies), default=0)
                energy.end_turn(team.contender.name, busy_seconds)
                cpu_seconds[team] += sum(tree.cpu_seconds() for tree in trees[team])
                if replies:
                    team.measurement.step_seconds.append(max(r["seconds"] for r in replies) / steps)

        total_steps = steps_per_turn * self._plan.rounds
        for team in (team for team in self.teams if team.is_working):
            measured, name = team.measurement, team.contender.name
            measured.cpu_seconds_per_step = cpu_seconds[team] / total_steps
            if joules := energy.joules_per_turn(name):
                measured.joules_per_step = joules / steps_per_turn
            elif not energy.problem:
                self.result.notes.append(f"{name}: turns too short for energy; raise --seconds")
            self._record_shim(team, team.shim_counters() - counters_before[team], total_steps)
        if energy.problem:
            self.result.notes.append(f"no energy figures: {energy.problem}")

    def _record_shim(self, team: Team, counters: Counter[str], steps: int) -> None:
        if states := team.shim_states():
            team.measurement.launches_per_step = counters["launches"] / steps
            team.measurement.share_deferred = share_deferred(counters)
            team.measurement.features = {
                name: f"{state.reason} {state.detail}".strip()
                for name, state in states[0].features.items()
            }
            team.measurement.counters = dict(counters)
        elif team.contender.apex:
            self.result.notes.append(f"{team.contender.name}: APEX saw no CUDA process")

    def _record_outcome(self) -> None:
        # Before hashing, which copies the weights to the host.
        for team in (team for team in self.teams if team.is_working):
            measured = team.measurement
            measured.peak_host_bytes = sum(tree.memory_bytes("VmHWM") for tree in team.trees())
            measured.private_host_bytes = team.private_bytes()
        for team, replies in ask_together(self.teams, "digest", weights=True):
            team.measurement.digest = "+".join(sorted({reply["digest"] for reply in replies}))
            team.measurement.finite = all(reply["finite"] for reply in replies)
            team.measurement.steps = replies[0]["steps"]


def ready_contests(
    programs: Sequence[Program], contenders: Sequence[Contender], space: Workspace, plan: Schedule
) -> AbstractContextManager[Sequence[Contest]]:
    if plan.record:
        plan.record.mkdir(parents=True, exist_ok=True)
    return started([Contest(program, contenders, space, plan) for program in programs])


@contextmanager
def started(contests: Sequence[Contest]) -> Iterator[Sequence[Contest]]:
    with killed_afterwards() as teams:
        for contest in contests:
            teams += contest.teams
            contest.start()
        _take_first_steps(teams)
        yield contests


def _take_first_steps(teams: Sequence[Team]) -> None:
    """Builds every model and takes its first step, all at once: compiling overlaps too."""
    wait_until_ready(teams)
    for team, replies in ask_together(teams, "run", steps=1):
        team.measurement.first_step_seconds = replies[0]["seconds"]
    for team, replies in ask_together(teams, "digest", weights=False):
        team.measurement.first_digest = replies[0]["digest"]

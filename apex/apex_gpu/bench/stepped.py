"""One program under several contenders: long-lived processes that take turns."""

import json
import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from apex_gpu.bench.catalog import WORKER, Program
from apex_gpu.bench.contenders import Contender
from apex_gpu.bench.results import ProgramResult
from apex_gpu.bench.settling import record_warm_up, settle
from apex_gpu.bench.turn_energy import TurnEnergy
from apex_gpu.bench.worker_group import (
    WorkerGroup,
    ask_together,
    run_at_once,
    running,
    stop,
    timed_turns,
)
from apex_gpu.bench.workspace import Workspace


@dataclass(frozen=True)
class Timing:
    rounds: int
    seconds: float  # of the baseline's turn; the others take the same number of steps
    warm_up: float  # likewise
    rehearsal: bool = False
    record: Path | None = None


def contenders_for(program: Program, contenders: Sequence[Contender]) -> list[Contender]:
    return [each for each in contenders if not each.peer or each.peer in program.peers]


class SteppedProgram:
    def __init__(
        self,
        program: Program,
        contenders: Sequence[Contender],
        space: Workspace,
        timing: Timing,
        **settings: Any,
    ) -> None:
        """The first contender is the baseline. `settings` are the program's: see interface.py."""
        self._program, self._timing = program, timing
        if timing.record:
            timing.record.mkdir(parents=True, exist_ok=True)
        space = replace(space, environment={**space.environment, **program.environment})
        cores = sorted(os.sched_getaffinity(0))
        self.groups = []
        for index, contender in enumerate(contenders_for(program, contenders)):
            settings.update(rehearsal=timing.rehearsal, peer=contender.peer)
            command = [space.python, "-m", WORKER, program.builder, json.dumps(settings)]
            # A core each, so that their imports overlap.
            core = cores[-1 - index % len(cores)] if program.one_core else None
            self.groups.append(
                WorkerGroup(
                    contender, space, program.name, command, program.copies, core, timing.record
                )
            )
        self._baseline = self.groups[0]
        self.result = ProgramResult(program.name, program.group, program.about)
        self.result.baseline = self._baseline.name
        self.result.contenders = {group.name: group.measurement for group in self.groups}

    def run(self) -> ProgramResult:
        if steps := self.warm_up():
            self.result.framework = self._baseline.descriptions[0]["framework"]
            self.result.steps_per_turn = steps
            self._timed_rounds(steps)
            self._record_outcome()
        stop(self.groups)
        return self.result

    def warm_up(self, groups_at_once: int = 1) -> int | None:
        """Returns the steps in a turn, or None if the baseline failed."""
        done, steps, spent = 0, 2, 0.0
        while True:
            replies = self._baseline.ask("run", steps=steps)
            if not replies:
                return None
            seconds = max(reply["seconds"] for reply in replies)
            done, spent, step_seconds = done + steps, spent + seconds, seconds / steps
            if spent >= self._timing.warm_up and done > 2:
                break
            steps = max(1, min(8 * done, math.ceil((self._timing.warm_up - spent) / step_seconds)))
            steps = max(steps, done // 4)
        for group in self.groups:
            group.expect_turns_of(groups_at_once * max(spent, self._timing.seconds))
        others = self.groups[1:]
        ask_together((group for group in others if not group.contender.apex), "run", steps=done)
        # APEX judges from what it sees, so it warms up undisturbed.
        for group in others:
            if group.contender.apex:
                group.ask("run", steps=done)
        return max(1, round(self._timing.seconds / step_seconds))

    def _timed_rounds(self, steps: int) -> None:
        lead_in = math.ceil(steps / 20)
        steps_per_turn = (steps + lead_in) * self._program.copies
        trees = {group: group.trees() for group in self.groups}
        cpu_seconds: defaultdict[WorkerGroup, float] = defaultdict(float)
        energy = TurnEnergy(self._baseline.descriptions[0]["gpu_uuid"])
        for group in timed_turns(self.groups, self._timing.rounds):
            cpu_seconds[group] -= sum(tree.cpu_seconds() for tree in trees[group])
            replies = group.ask("run", steps=steps, lead_in=lead_in, keep=True)
            energy.end_turn(group.name, max((each["busy_seconds"] for each in replies), default=0))
            cpu_seconds[group] += sum(tree.cpu_seconds() for tree in trees[group])
            if replies:
                group.measurement.step_seconds.append(max(r["seconds"] for r in replies) / steps)
        total_steps = steps_per_turn * self._timing.rounds
        for group in (group for group in self.groups if group.is_working):
            measured, name = group.measurement, group.name
            measured.cpu_seconds_per_step = cpu_seconds[group] / total_steps
            if joules := energy.joules_per_turn(name):
                measured.joules_per_step = joules / steps_per_turn
            elif not energy.problem:
                self.result.notes.append(f"{name}: turns too short for energy; raise --seconds")
            record_warm_up(group)
            if not group.record_shim(total_steps) and group.contender.apex:
                self.result.notes.append(f"{name}: APEX saw no CUDA process")
        if energy.problem:
            self.result.notes.append(f"no energy figures: {energy.problem}")

    def _record_outcome(self) -> None:
        # Before hashing, which copies the weights to the host.
        for group in (group for group in self.groups if group.is_working):
            measured = group.measurement
            measured.peak_host_bytes = sum(tree.memory_bytes("VmHWM") for tree in group.trees())
            measured.private_host_bytes = group.private_bytes()
        for group, replies in ask_together(self.groups, "digest", weights=True):
            group.measurement.digest = "+".join(sorted({reply["digest"] for reply in replies}))
            group.measurement.finite = all(reply["finite"] for reply in replies)
            group.measurement.steps = replies[0]["steps"]


@contextmanager
def started(programs: Sequence[SteppedProgram]) -> Iterator[Sequence[SteppedProgram]]:
    """Builds every model and takes its first step, all at once: compiling overlaps too."""
    groups = [group for program in programs for group in program.groups]
    with running(groups):
        for group, replies in ask_together(groups, "run", steps=1):
            group.measurement.first_step_seconds = replies[0]["seconds"]
        for group, replies in ask_together(groups, "digest", weights=False):
            group.measurement.first_digest = replies[0]["digest"]
        yield programs


def settle_and_level(programs: Sequence[SteppedProgram]) -> None:
    """Lets those that trace settle. The others then take as many steps, so that bits compare."""
    settle([group for program in programs for group in program.groups if group.contender.traces])
    behind = {
        group: steps
        for program in programs
        for group in program.groups
        if (steps := max(each.steps for each in program.groups) - group.steps)
    }
    run_at_once({group: steps for group, steps in behind.items() if not group.contender.apex})
    for group in (group for group in behind if group.contender.apex):
        group.ask("run", steps=behind[group])

"""One `apex bench` command: prints results and saves them as they arrive."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from apex_gpu.bench.accuracy import measure_accuracy
from apex_gpu.bench.catalog import Program
from apex_gpu.bench.contenders import Contender
from apex_gpu.bench.endurance import endurance_lines, measure_endurance
from apex_gpu.bench.launch import measure_launches
from apex_gpu.bench.machine import this_machine
from apex_gpu.bench.memory.catalog import MemoryProgram
from apex_gpu.bench.memory.table import memory_lines
from apex_gpu.bench.memory.turns import measure_memory
from apex_gpu.bench.results import ProgramResult, launch_bound_means
from apex_gpu.bench.scheduler.programs import SchedulerProgram, command_for
from apex_gpu.bench.scheduler.turns import measure_scheduling, scheduling_lines
from apex_gpu.bench.stepped import Schedule
from apex_gpu.bench.suite import batches, run_suite, split_by_need
from apex_gpu.bench.tables import accuracy_lines, launch_lines, program_lines, summary_lines
from apex_gpu.bench.workspace import Skipped, Workspace
from apex_gpu.errors import ApexError
from apex_gpu.job.environment import with_simulator
from apex_gpu.support.text import printable

FORMAT_VERSION = 1
REHEARSAL = "REHEARSAL on the CPU at tiny sizes: these figures mean nothing"


def show(lines: Iterable[str]) -> None:
    for line in lines:
        click.echo(printable(line))


class Bench:
    def __init__(self, space: Workspace, json_path: Path | None, simulate: bool = False) -> None:
        self.failed = False  # a contender died, or APEX changed an output
        self._space, self._json_path, self._simulate = space, json_path, simulate
        self._machine = this_machine()
        self._document: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "machine": asdict(self._machine),
            "simulated": simulate or self._machine.simulated,
        }
        if json_path:
            _check_writable(json_path)
        if simulate:
            space.environment.update(with_simulator(space.environment))
        simulated = "SIMULATED GPU: these figures say nothing about a real one"
        show([simulated if self._document["simulated"] else str(self._machine)])

    def launch(self, contenders: Sequence[Contender], rounds: int, seconds: float) -> None:
        if peers := [each.name for each in contenders if each.peer]:
            raise ApexError(f"{peers[0]} applies to PyTorch programs only")
        try:
            if not (self._machine.gpu or self._simulate):
                raise Skipped("there is no NVIDIA GPU; --simulate uses a simulated one")
            results = measure_launches(contenders, self._space, rounds, seconds)
        except Skipped as why:
            show([f"launch: skipped, as {why}"])
            self._save(launch={"skipped": str(why)})
            return
        self.failed |= any(each.error for each in results.values())
        show(launch_lines(results))
        self._save(launch={name: {**asdict(r), **r.medians()} for name, r in results.items()})

    def programs(
        self,
        programs: Sequence[Program],
        contenders: Sequence[Contender],
        plan: Schedule,
        overlap: bool = True,
    ) -> None:
        show([REHEARSAL] * plan.rehearsal)
        results: list[ProgramResult] = []
        for result in run_suite(programs, contenders, self._space, plan, self._machine, overlap):
            results.append(result)
            self.failed |= any(
                result.contenders[each.name].error or result.match(each.name) == "DIFFERS"
                for each in contenders
                if each.name in result.contenders and not each.peer
            )
            self._save(
                schedule={**asdict(plan), "record": plan.record and str(plan.record)},
                contenders={each.name: each.about for each in contenders},
                programs=[each.as_json() for each in results],
                launch_bound={name: asdict(m) for name, m in launch_bound_means(results).items()},
            )
            show(program_lines(result))
        show(summary_lines(results))

    def accuracy(
        self, programs: Sequence[Program], contenders: Sequence[Contender], plan: Schedule
    ) -> None:
        if unfit := [each for each in programs if "torch" not in each.needs or each.copies > 1]:
            raise ApexError(f"{unfit[0].name} is not a single PyTorch process")
        if unfit_ways := [each for each in contenders[1:] if each.apex != "run"]:
            raise ApexError(f"{unfit_ways[0].name} is not an `apex run`, so it writes no report")
        runnable, skipped = split_by_need(programs, self._space, plan, self._machine)
        show(line for each in skipped for line in program_lines(each))
        results = []
        for batch in batches(runnable, contenders, self._machine):
            for result in measure_accuracy(batch, contenders, self._space, plan):
                results.append(asdict(result))
                self.failed |= bool(result.error)
                self._save(accuracy=results)
                show(accuracy_lines(result))

    def endurance(
        self, programs: Sequence[Program], contenders: Sequence[Contender], plan: Schedule
    ) -> None:
        if unfit := [each for each in programs if not each.builder]:
            raise ApexError(f"{unfit[0].name} has no steps to repeat")
        show([REHEARSAL] * plan.rehearsal)
        runnable, skipped = split_by_need(programs, self._space, plan, self._machine)
        show(line for each in skipped for line in program_lines(each))
        if runnable:
            result = measure_endurance(
                runnable, contenders, self._space, plan.seconds, plan.rehearsal
            )
            self.failed |= result.failed
            self._save(endurance=asdict(result))
            show(endurance_lines(result))

    def memory(self, programs: Sequence[MemoryProgram], variants: Sequence[Contender]) -> None:
        if not self._machine.gpu or self._machine.simulated:
            show(["memory: skipped, as it needs a real NVIDIA GPU"])
            return
        results = []
        for result in measure_memory(programs, variants, self._space):
            results.append(asdict(result))
            self.failed |= result.failed
            self._save(memory=results)
            show(memory_lines(result))

    def scheduler(
        self, programs: Sequence[SchedulerProgram], rounds: int, seconds: float, patience: float
    ) -> None:
        results = []
        for program in programs:
            try:
                if not (self._machine.gpu or self._simulate):
                    raise Skipped("there is no NVIDIA GPU; --simulate uses a simulated one")
                command = command_for(program, self._space, self._document["simulated"])
                result = measure_scheduling(
                    program, command, self._space, rounds, seconds, patience
                )
            except Skipped as why:
                result = ProgramResult(program.name, "scheduler", program.about, skipped=str(why))
            results.append(result.as_json())
            self.failed |= any(
                each.error or result.match(name) == "DIFFERS"
                for name, each in result.contenders.items()
            )
            self._save(scheduler=results)
            show(scheduling_lines(result))

    def _save(self, **sections: Any) -> None:
        self._document.update(sections)
        if self._json_path:
            self._json_path.write_text(json.dumps(self._document, indent=1) + "\n")


def _check_writable(path: Path) -> None:
    """Before the wait, and without emptying an earlier result."""
    try:
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666))
    except OSError as error:
        raise ApexError(f"cannot write {path}: {error.strerror}") from error

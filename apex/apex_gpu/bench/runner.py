"""One `apex bench` command: prints results and saves them as they arrive."""

import json
import os
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from apex_gpu.bench.accuracy import measure_accuracy
from apex_gpu.bench.architectures.catalog import ARCHITECTURES
from apex_gpu.bench.architectures.measure import compare_bits, compare_speeds
from apex_gpu.bench.architectures.table import architecture_lines, progress_lines
from apex_gpu.bench.catalog import Program, select_programs
from apex_gpu.bench.contenders import DEFAULT, select_contenders
from apex_gpu.bench.endurance import endurance_lines, measure_endurance
from apex_gpu.bench.launch import measure_launches
from apex_gpu.bench.memory.catalog import PROGRAMS as MEMORY_PROGRAMS
from apex_gpu.bench.memory.table import memory_lines
from apex_gpu.bench.memory.turns import MemoryResult, measure_memory
from apex_gpu.bench.results import ProgramResult, graphs_rivalries, launch_bound_means
from apex_gpu.bench.scheduler.programs import PROGRAMS as SCHEDULER_PROGRAMS
from apex_gpu.bench.scheduler.turns import measure_scheduling, scheduling_lines
from apex_gpu.bench.selection import select
from apex_gpu.bench.short_jobs import measure_short_job
from apex_gpu.bench.stepped import SteppedProgram, Timing, contenders_for, settle_and_level, started
from apex_gpu.bench.suite import batches, split_by_need
from apex_gpu.bench.tables import accuracy_lines, launch_lines, program_lines, summary_lines
from apex_gpu.bench.whole import WHOLE_PROGRAMS, measure_whole, whole_lines
from apex_gpu.bench.workspace import Skipped, Workspace
from apex_gpu.errors import ApexError, show

FORMAT_VERSION = 1
REHEARSAL = "REHEARSAL on the CPU at tiny sizes: these figures mean nothing"


class Bench:
    """Each method is a subcommand, and takes its options."""

    def __init__(self, space: Workspace, json_path: Path | None) -> None:
        self.failed = False  # a contender died, or APEX changed an output
        self._space, self._json_path = space, json_path
        self._document: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "machine": asdict(space.machine),
            "simulated": space.simulated,
        }
        if json_path:
            _check_writable(json_path)
        simulated = "SIMULATED GPU: these figures say nothing about a real one"
        show([simulated if space.simulated else str(space.machine)])

    def launch(self, contenders: str, variants: Sequence[str], rounds: int, seconds: float) -> None:
        chosen = select_contenders(contenders, variants)
        if peers := [each.name for each in chosen if each.peer]:
            raise ApexError(f"{peers[0]} applies to PyTorch programs only")
        try:
            self._space.require_gpu()
            results = measure_launches(chosen, self._space, rounds, seconds)
        except Skipped as why:
            show([f"launch: skipped, as {why}"])
            self._save(launch={"skipped": str(why)})
            return
        self.failed |= any(each.error for each in results.values())
        show(launch_lines(results))
        self._save(launch={name: {**asdict(r), **r.medians()} for name, r in results.items()})

    def programs(
        self,
        only: str,
        contenders: str,
        variants: Sequence[str],
        overlap: bool,
        processes: int | None,
        **options: Any,
    ) -> None:
        programs, chosen = select_programs(only), select_contenders(contenders, variants)
        space, timing, results = self._space, Timing(**options), []

        def add(result: ProgramResult) -> None:
            results.append(result)
            self.failed |= any(result.has_failed(each.name) for each in chosen if not each.peer)
            self._save(
                schedule={**asdict(timing), "record": timing.record and str(timing.record)},
                contenders={each.name: each.about for each in chosen},
                programs=[each.as_json() for each in results],
                launch_bound={name: asdict(m) for name, m in launch_bound_means(results).items()},
                graphs_against={name: asdict(r) for name, r in graphs_rivalries(results).items()},
            )
            _show_result(result, program_lines(result))

        show([REHEARSAL] * timing.rehearsal)
        runnable, skipped = split_by_need(programs, space, timing.rehearsal)
        for result in skipped:
            add(result)
        stepped = [each for each in runnable if each.builder]
        room = replace(space.machine, cores=processes or space.machine.cores)
        for batch in batches(stepped, chosen, room) if overlap else zip(stepped):
            with started([SteppedProgram(each, chosen, space, timing) for each in batch]) as ready:
                settle_and_level(ready)
                for program in ready:
                    add(program.run())
        for job in (each for each in runnable if not each.builder):
            add(measure_short_job(job, contenders_for(job, chosen), space, timing.rounds))
        show(summary_lines(results))

    def architectures(
        self, only: str, measure: str, steps: int, rounds: int, seconds: float, rehearsal: bool
    ) -> None:
        parts = select(measure, ["bits", "speed"], "measurement", lambda part: [part])
        chosen = select_programs(only, ARCHITECTURES)
        show([REHEARSAL] * rehearsal)
        programs, space = self._show_skipped(chosen, rehearsal), self._space
        timing = Timing(rounds, seconds, warm_up=0, rehearsal=rehearsal)
        measurements = {
            "bits": compare_bits(programs, space, timing, steps),
            "speed": compare_speeds(programs, space, timing),
        }
        results: dict[str, dict[str, ProgramResult]] = {part: {} for part in measurements}

        def save() -> None:
            saved = {part: [each.as_json() for each in results[part].values()] for part in parts}
            self._save(rehearsal=rehearsal, architectures=saved)

        for part in parts:
            with closing(measurements[part]) as arriving:
                for result in arriving:
                    results[part][result.name] = result
                    save()
                    show(progress_lines(result))
            # A process writes its report, and may yet fail, when it ends.
            save()
            for result in results[part].values():
                self.failed |= any(map(result.has_failed, result.contenders))
        show(architecture_lines(programs, results["bits"], results["speed"], steps))

    def whole(
        self, only: str, against: str, variants: Sequence[str], rehearsal: bool, **options: Any
    ) -> None:
        programs = select_programs(only, WHOLE_PROGRAMS)
        chosen = select_contenders(against, variants, baseline=DEFAULT)
        if peers := [each.name for each in chosen if each.peer]:
            raise ApexError(f"{peers[0]} does not apply to whole programs")
        show([REHEARSAL] * rehearsal)
        results = []
        for program in self._show_skipped(programs, rehearsal):
            result = measure_whole(program, chosen, self._space, rehearsal=rehearsal, **options)
            results.append(result.as_json())
            self.failed |= any(map(result.has_failed, result.contenders))
            self._save(rehearsal=rehearsal, schedule=options, whole=results)
            show(whole_lines(result))

    def accuracy(self, only: str, contenders: str, seconds: float, record: Path | None) -> None:
        programs, chosen = select_programs(only), select_contenders(contenders)
        if unfit := [each for each in programs if "torch" not in each.needs or each.copies > 1]:
            raise ApexError(f"{unfit[0].name} is not a single PyTorch process")
        if unfit_ways := [each for each in chosen[1:] if each.apex != "run"]:
            raise ApexError(f"{unfit_ways[0].name} is not an `apex run`, so it writes no report")
        space, timing, results = self._space, Timing(1, seconds, warm_up=0, record=record), []
        for batch in batches(self._show_skipped(programs), chosen, space.machine):
            with started([SteppedProgram(each, chosen, space, timing) for each in batch]) as ready:
                for result in (one for each in ready for one in measure_accuracy(each, seconds)):
                    results.append(asdict(result))
                    self.failed |= bool(result.error)
                    self._save(accuracy=results)
                    show(accuracy_lines(result))

    def endurance(
        self, only: str, variants: Sequence[str], seconds: float, rehearsal: bool
    ) -> None:
        programs, chosen = select_programs(only), select_contenders("run", variants)
        if unfit := [each for each in programs if not each.builder]:
            raise ApexError(f"{unfit[0].name} has no steps to repeat")
        show([REHEARSAL] * rehearsal)
        if runnable := self._show_skipped(programs, rehearsal):
            result = measure_endurance(runnable, chosen, self._space, seconds, rehearsal)
            self.failed |= result.failed
            self._save(endurance=asdict(result))
            show(endurance_lines(result))

    def memory(self, only: str, variants: Sequence[str]) -> None:
        programs = select(only, MEMORY_PROGRAMS, "benchmark")
        _, *more = select_contenders("", variants)
        if not self._space.machine.gpu or self._space.simulated:
            show(["memory: skipped, as it needs a real NVIDIA GPU"])
            return
        results = []
        for result in measure_memory(programs, more, self._space):
            results.append(asdict(result))
            self.failed |= result.failed
            self._save(memory=results)
            _show_result(result, memory_lines(result))

    def scheduler(self, only: str, rounds: int, seconds: float, warm_up: float) -> None:
        results = []
        for program in select(only, SCHEDULER_PROGRAMS, "program"):
            result = measure_scheduling(program, self._space, rounds, seconds, warm_up)
            results.append(result.as_json())
            self.failed |= any(map(result.has_failed, result.contenders))
            self._save(scheduler=results)
            _show_result(result, scheduling_lines(result))

    def _show_skipped(self, programs: Sequence[Program], rehearsal: bool = False) -> list[Program]:
        """Returns the others."""
        runnable, skipped = split_by_need(programs, self._space, rehearsal)
        for result in skipped:
            _show_result(result, [])
        return runnable

    def _save(self, **sections: Any) -> None:
        self._document.update(sections)
        if self._json_path:
            self._json_path.write_text(json.dumps(self._document, indent=1) + "\n")


def _show_result(result: ProgramResult | MemoryResult, lines: Iterable[str]) -> None:
    show([f"{result.name}: skipped, as {result.skipped}"] if result.skipped else lines)


def _check_writable(path: Path) -> None:
    """Before the wait, and without emptying an earlier result or leaving an empty file."""
    is_new = not os.path.lexists(path)
    try:
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666))
        if is_new:
            path.unlink()
    except OSError as error:
        raise ApexError(f"cannot write {path}: {error.strerror}") from error

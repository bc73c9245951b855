"""Benchmarks of what happens once in a process, so that every sample needs a new one."""

import subprocess
import sys
import time
from collections.abc import Sequence

from apex_gpu.bench.catalog import START_UP, Program
from apex_gpu.bench.contenders import Contender
from apex_gpu.bench.results import Measurement, ProgramResult
from apex_gpu.bench.worker_group import WorkerGroup, running
from apex_gpu.bench.worker_process import error_line
from apex_gpu.bench.workspace import LAUNCHER, Skipped, Workspace
from apex_gpu.errors import ApexError
from apex_gpu.support.turns import in_turns

# One sample is a few milliseconds, so these need more of them.
SAMPLES_PER_ROUND = 2
SAY_THE_TIME = [sys.executable, "-S", "-c", "import time; print(time.monotonic())"]


def measure_short_job(
    program: Program, contenders: Sequence[Contender], space: Workspace, rounds: int
) -> ProgramResult:
    result = ProgramResult(program.name, program.group, program.about)
    sample = _sample_start_up if program.name == START_UP else _sample_c_program
    measured = {each.name: Measurement() for each in contenders}
    try:
        for number in range(rounds * SAMPLES_PER_ROUND):
            turns = in_turns(contenders, [number])
            sample([each for each in turns if not measured[each.name].error], space, measured)
        result.contenders = measured
    except Skipped as why:
        result.skipped = str(why)
    return result


def _sample_c_program(
    contenders: Sequence[Contender], space: Workspace, results: dict[str, Measurement]
) -> None:
    """Contexts are created side by side; the GPU phases then take turns."""
    command = [str(space.compile(LAUNCHER))]
    groups = [WorkerGroup(each, space, "short-c", command) for each in contenders]
    with running(groups):
        for group in groups:
            for reply in group.ask("short"):
                results[group.name].step_seconds.append(reply["seconds"])
                results[group.name].digest = results[group.name].first_digest = str(reply["count"])
    for group in groups:
        results[group.name].error = group.measurement.error
        results[group.name].report = group.measurement.report


def _sample_start_up(
    contenders: Sequence[Contender], space: Workspace, results: dict[str, Measurement]
) -> None:
    for contender in contenders:
        measured = results[contender.name]
        try:
            measured.step_seconds.append(_seconds_to_first_line(contender, space))
        except subprocess.CalledProcessError as error:
            measured.error = error_line(error.stderr)
        except (subprocess.TimeoutExpired, ApexError) as error:
            measured.error = str(error)


def _seconds_to_first_line(contender: Contender, space: Workspace) -> float:
    environment = contender.environment_from(space.environment)
    started = time.monotonic()
    output = subprocess.check_output(
        contender.command(SAY_THE_TIME),
        env=environment,
        stderr=subprocess.PIPE,
        errors="replace",
        timeout=space.timeout,
    )
    return float(output) - started

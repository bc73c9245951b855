"""Benchmarks of what happens once in a process, so that every sample needs a new one."""

import subprocess
import sys
import time
from collections.abc import Sequence

from apex_gpu.bench.contenders import Contender, rotated
from apex_gpu.bench.results import Measurement
from apex_gpu.bench.worker_group import Team, dismiss, killed_afterwards, wait_until_ready
from apex_gpu.bench.worker_process import error_line
from apex_gpu.bench.workspace import Workspace
from apex_gpu.errors import ApexError

SAY_THE_TIME = [sys.executable, "-S", "-c", "import time; print(time.monotonic())"]


def short_c_program(
    contenders: Sequence[Contender], space: Workspace, rounds: int
) -> dict[str, Measurement]:
    """Contexts are created side by side; the GPU phases then take turns."""
    results = {each.name: Measurement() for each in contenders}
    for round_number in range(rounds):
        with killed_afterwards() as teams:
            for contender in rotated(contenders, round_number):
                if results[contender.name].error is None:
                    teams.append(Team(contender, space, "short-c"))
                    teams[-1].start([str(space.launcher)])
            wait_until_ready(teams)
            for team in teams:
                for reply in team.ask("short"):
                    results[team.contender.name].step_seconds.append(reply["seconds"])
                    results[team.contender.name].digest = str(reply["count"])
                    results[team.contender.name].first_digest = str(reply["count"])
            dismiss(teams)
            for team in teams:
                results[team.contender.name].error = team.measurement.error
                results[team.contender.name].report = team.measurement.report
    return results


def start_up(
    contenders: Sequence[Contender], space: Workspace, rounds: int
) -> dict[str, Measurement]:
    results = {each.name: Measurement() for each in contenders}
    for round_number in range(rounds):
        for contender in rotated(contenders, round_number):
            measured = results[contender.name]
            try:
                if measured.error is None:
                    measured.step_seconds.append(_seconds_to_first_line(contender, space))
            except subprocess.CalledProcessError as error:
                measured.error = error_line(error.stderr)
            except (subprocess.TimeoutExpired, ApexError) as error:
                measured.error = str(error)
    return results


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

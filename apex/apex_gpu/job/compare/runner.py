"""Runs the command with or without APEX, and keeps what each run showed."""

import json
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from apex_gpu.analysis.energy_counter import TICK_SECONDS, EnergyMeter, EnergyUnavailable
from apex_gpu.analysis.nvml import Nvml
from apex_gpu.errors import ApexError
from apex_gpu.job.baseline import apex_run, check_baseline_is_plain, literal_path
from apex_gpu.job.compare.job_run import JobRun
from apex_gpu.job.compare.selection import BLOCK, STDERR, Selection, Selector
from apex_gpu.job.compare.step_watch import StepWatch
from apex_gpu.job.environment import JobSettings, with_simulator
from apex_gpu.job.program import check_command
from apex_gpu.job.startup import dispositions_for_apex, original_environment
from apex_gpu.support.text import clipped
from apex_gpu.views.report import report_json

SHORTEST_FOR_ENERGY = 5 * TICK_SECONDS


@dataclass
class RunResult:
    under_apex: bool
    figures: dict[str, float | None] = field(default_factory=dict)
    joules_by_gpu: dict[str, float] = field(default_factory=dict)
    report: dict[str, Any] = field(default_factory=dict)  # of `apex run`
    selection: Selection = field(default_factory=dict)
    steps: int | None = None
    was_stopped: bool = False


class Runner:
    def __init__(
        self, command: Sequence[str], settings: JobSettings, steps: int | None, selector: Selector
    ) -> None:
        """Refuses now what `apex run` would refuse only after the first plain runs."""
        self._command, self._steps, self._selector = command, steps, selector
        # Both sides get the simulator from the environment.
        self._options = replace(settings, simulate=False).as_options()
        env = original_environment()
        self._env = with_simulator(env) if settings.simulate else env
        check_baseline_is_plain(env)
        check_command(command[0], settings.environment())
        self.energy_problem: str | None = None
        self.simulated = Nvml(settings.simulate).simulated or settings.simulate

    def run(self, under_apex: bool, scratch: str) -> RunResult:
        result, folder = RunResult(under_apex), Path(mkdtemp(dir=scratch))
        self._selector.before_run()
        if self._steps:
            self._until_steps(result, folder, self._steps)
        else:
            self._to_the_end(result, folder)
        result.selection = self._selector.select(folder)
        return result

    def _to_the_end(self, result: RunResult, folder: Path) -> None:
        report = folder / "report.json"
        command, env = self._command, self._env
        if result.under_apex:
            options = [*self._options, "--quiet", "--report", literal_path(report)]
            command, env = apex_run(command, options), env | dispositions_for_apex()
        before, started = self._energy_at_next_tick(), time.monotonic()
        with JobRun(command, env, folder) as run:
            run.wait()
        after, span = self._energy_at_next_tick(), time.monotonic() - started
        _check_success(run, result, folder)
        result.figures = {
            "wall_seconds": run.wall_seconds,
            "gpu_joules": None,
            "cpu_seconds": run.cpu_seconds,
            "peak_host_bytes": run.peak_bytes or None,
        }
        if run.wall_seconds >= SHORTEST_FOR_ENERGY:
            # The span runs on to the counter's next tick.
            share = run.wall_seconds / span
            both = before.keys() & after.keys()
            result.joules_by_gpu = {gpu: share * (after[gpu] - before[gpu]) for gpu in both}
        elif not self.energy_problem:
            self.energy_problem = f"runs under {SHORTEST_FOR_ENERGY:g} s are too short to measure"
        with suppress(OSError, ValueError):
            result.report = json.loads(report.read_bytes())

    def _until_steps(self, result: RunResult, folder: Path, steps: int) -> None:
        # Only the shim can count steps, so the baseline has it too, changing nothing.
        options = self._options if result.under_apex else ["--observe"]
        command = apex_run(self._command, [*options, "--quiet"])
        with StepWatch() as watch:
            # A job that is stopped would never write what it has buffered.
            env = {"PYTHONUNBUFFERED": "1", **self._env, **watch.environment}
            with JobRun(command, env | dispositions_for_apex(), folder) as run:
                steady = watch.wait(steps, run.poll)
                _check_success(run, result, folder)
                result.was_stopped = run.poll()
        if steady is None:
            raise ApexError("the command ended with no repeating steps seen: leave out --steps")
        result.steps = steady.steps
        result.report = json.loads(report_json(steady.snapshot))
        result.figures = {
            "step_seconds": steady.step_seconds,
            "step_joules": steady.step_joules,
            "peak_host_bytes": run.peak_bytes or None,
        }
        if steady.step_joules is None:
            self.energy_problem = "it needs NVML's counter and a second or more of steps"

    def _energy_at_next_tick(self) -> dict[str, float]:
        if not self.energy_problem:
            try:
                meter = EnergyMeter()
                meter.next_tick()
                return meter.joules_by_device()
            except EnergyUnavailable as error:
                self.energy_problem = str(error)
        return {}


def _check_success(run: JobRun, result: RunResult, folder: Path) -> None:
    if not run.status:
        return
    how = f"was killed by signal {-run.status}" if run.status < 0 else f"exited with {run.status}"
    side = "under APEX" if result.under_apex else "in a plain run"
    with (folder / STDERR).open("rb") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - BLOCK))
        last = log.read().decode(errors="surrogateescape").strip().splitlines()[-1:]
    detail = f": {clipped(last[0].strip(), 300)}" if last else ""
    raise ApexError(f"the command {how} {side}{detail}")

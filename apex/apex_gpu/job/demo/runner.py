"""Runs the demo program with and without APEX, and checks one against the other."""

import json
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from apex_gpu.errors import ApexError
from apex_gpu.job.baseline import apex_run, literal_path
from apex_gpu.own_python import module_command


class NoGpu(ApexError):
    pass


@dataclass(frozen=True)
class DemoResult:
    plain: dict[str, Any]  # what the program printed
    under_apex: dict[str, Any]
    report: dict[str, Any]
    summary: str

    @property
    def simulated(self) -> bool:
        return bool(self.plain["simulated"])

    @property
    def results_match(self) -> bool:
        return bool(self.plain["correct"] and self.plain["values"] == self.under_apex["values"])

    @property
    def saw_every_launch(self) -> bool:
        return bool(self.report["launches"] == self.under_apex["launches"])


def _run(command: list[str], side: str, env: Mapping[str, str]) -> tuple[dict[str, Any], str]:
    done = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace")
    if done.returncode:
        own_lines = [line for line in done.stderr.splitlines() if not line.startswith("apex: ")]
        cause = (own_lines or done.stderr.splitlines() or [f"status {done.returncode}"])[-1]
        raise ApexError(f"the test program failed {side} APEX: {cause.removeprefix('apex: ')}")
    result = json.loads(done.stdout.splitlines()[-1])
    if "no_gpu" in result:
        raise NoGpu(result["no_gpu"])
    return result, done.stderr


def run_demo(steps: int, env: Mapping[str, str], rounds: int = 1) -> DemoResult:
    program = module_command("apex_gpu.job.demo.program", str(steps), str(rounds))
    plain, _ = _run(program, "without", env)
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        under_apex, summary = _run(
            apex_run(program, ["--report", literal_path(report)]), "under", env
        )
        if not (text := report.read_text()):
            raise ApexError(f"`apex run` wrote no report: {summary.strip()}")
        return DemoResult(plain, under_apex, json.loads(text), summary)

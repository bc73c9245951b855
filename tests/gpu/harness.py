"""Runs a case with and without APEX. A case prints hashes; lines that start with # are notes."""

import difflib
import fcntl
import importlib.util
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

CASES = Path(__file__).with_name("cases")
TIMEOUT = 100
GRAPHS = {"APEX_ENABLE": "graphs", "APEX_GRAPHS": "always"}
LAG = {"APEX_SUBMIT": "lag"}


def python_case(name, needs="torch"):
    """`FILE:FUNCTION` as a command."""
    if not importlib.util.find_spec(needs):
        pytest.skip(f"needs {needs}")
    file, function = name.split(":")
    return [sys.executable, str(CASES / f"{file}.py"), function]


@dataclass
class Outcome:
    lines: list
    notes: dict
    report: dict | None
    plain_notes: dict | None = None

    def inline(self, reason):
        return sum(each["inline_launches"].get(reason, 0) for each in self.report["processes"])

    def account(self):
        """What APEX did, for the message of a failure."""
        keys = ("launches", "launches_deferred", "blas_calls", "blas_deferred", "inline_launches")
        return [
            {key: process[key] for key in keys}
            | {name: " ".join(state.values()) for name, state in process["features"].items()}
            for process in self.report["processes"]
        ]

    def assert_deferred(self, share=0.0):
        assert self.report["launches_deferred"] > share * self.report["launches"], self.account()


@dataclass
class Run:
    process: subprocess.Popen
    folder: Path
    under_apex: bool

    def finish(self):
        try:
            ending = self.process.wait(TIMEOUT)
        except subprocess.TimeoutExpired:
            ending = "a timeout"
        if ending != 0:
            errors = "".join(
                (self.folder / name).read_text(errors="replace")[-2000:]
                for name in ("stdout", "stderr")
            )
            pytest.fail(f"the {self.folder.name} run ended with {ending}:\n{errors}", pytrace=False)
        output = (self.folder / "stdout").read_text().splitlines()
        notes = dict(line[2:].split("=") for line in output if line.startswith("# "))
        report = json.loads((self.folder / "report.json").read_text()) if self.under_apex else None
        return Outcome([line for line in output if not line.startswith("# ")], notes, report)


class Runner:
    def __init__(self, folder, apex_command, machine_lock):
        self.folder = folder
        self._apex_command = apex_command
        self._machine_lock = machine_lock
        self._runs = []

    def start(self, name, command, env=None, under_apex=False):
        folder = self.folder / name
        folder.mkdir()
        inherited = {
            key: value
            for key, value in os.environ.items()
            if not key.startswith("APEX_") or key in ("APEX_DIR", "APEX_DISABLE")
        }
        own = {
            "OMP_NUM_THREADS": "1",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            # Autotuning picks kernels by timing them, so two plain runs would differ.
            "XLA_FLAGS": "--xla_gpu_autotune_level=0",
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
            "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
        }
        if under_apex:
            command = [
                *self._apex_command,
                "run",
                "--report",
                folder / "report.json",
                "--",
                *command,
            ]
        with open(folder / "stdout", "w") as stdout, open(folder / "stderr", "w") as stderr:
            process = subprocess.Popen(
                command,
                env=inherited | own | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        self._runs.append(Run(process, folder, under_apex))
        return self._runs[-1]

    def same_bits(self, command, apex_env, env=None):
        """Returns the outcome under APEX."""
        plain = self.start("plain", command, env)
        under_apex = self.start("apex", command, apex_env | (env or {}), under_apex=True)
        expected, outcome = plain.finish(), under_apex.finish()
        self.assert_same(expected, outcome, command, env)
        outcome.plain_notes = expected.notes
        return outcome

    def same_bits_under_lag(self, command, env=None):
        return self.same_bits(command, LAG, env)

    def assert_same(self, expected, outcome, command, env=None):
        assert expected.lines, "the case printed nothing"
        if outcome.lines != expected.lines:
            again = self.start("second-plain", command, env).finish()
            assert again.lines == expected.lines, "two plain runs differ: the case is at fault"
        changes = list(difflib.unified_diff(expected.lines, outcome.lines, n=1, lineterm=""))
        assert not changes, (changes, outcome.account())
        assert not outcome.report["simulated"]

    def take_the_machine(self):
        """Waits until no other GPU test runs, and keeps them waiting."""
        fcntl.flock(self._machine_lock, fcntl.LOCK_EX)

    def kill_all(self):
        for run in self._runs:
            with suppress(ProcessLookupError):
                os.killpg(run.process.pid, signal.SIGKILL)
            run.process.wait(30)

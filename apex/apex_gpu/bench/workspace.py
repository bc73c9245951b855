"""What all the benchmarks of one command share: a scratch folder and a neutral environment."""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import apex_gpu
from apex_gpu.bench.machine import Machine, this_machine
from apex_gpu.bench.worker_process import error_line
from apex_gpu.errors import ApexError
from apex_gpu.job.baseline import check_baseline_is_plain
from apex_gpu.job.environment import with_simulator
from apex_gpu.job.startup import original_environment

# Any other APEX variable would change every contender unseen. A variant sets them openly.
KEPT_VARIABLES = ("APEX_DIR", "APEX_MIMALLOC", "APEX_SIM_")
LAUNCHER = Path(__file__).with_name("launcher.c")
FIND_MISSING = (
    "import importlib.util, json, sys; "
    "print(json.dumps([name for name in sys.argv[1:] if not importlib.util.find_spec(name)]))"
)


class Skipped(Exception):
    """This machine cannot run the benchmark. The message says why."""


@dataclass(frozen=True)
class Workspace:
    folder: Path
    environment: dict[str, str]
    python: str
    timeout: float  # for a contender's start
    machine: Machine
    simulated: bool

    def require_gpu(self) -> None:
        if not (self.machine.gpu or self.simulated):
            raise Skipped("there is no NVIDIA GPU; --simulate uses a simulated one")

    def require_modules(self, names: Sequence[str]) -> None:
        if missing := self.missing_modules(names):
            raise Skipped(f"it needs {missing[0]}")

    def missing_modules(self, names: Sequence[str]) -> list[str]:
        command = [self.python, "-c", FIND_MISSING, *names]
        try:
            found = subprocess.check_output(command, env=self.environment, timeout=self.timeout)
            missing: list[str] = json.loads(found)
        except (subprocess.SubprocessError, ValueError) as error:
            raise ApexError(f"{self.python} does not work as a Python interpreter") from error
        return missing

    def compile(self, source: Path) -> Path:
        """A C benchmark, compiled on first use. Raises Skipped."""
        program = self.folder / source.stem
        if program.exists():
            return program
        compiler = shlex.split(os.environ.get("CC") or "cc")
        command = [*compiler, "-O2", "-D_GNU_SOURCE", str(source), "-o", str(program), "-ldl"]
        try:
            built = subprocess.run(command, capture_output=True, errors="replace", timeout=120)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise Skipped(f"it needs a C compiler, and `{compiler[0]}` does not run") from error
        if built.returncode:
            raise Skipped(f"it does not compile: {error_line(built.stderr)}")
        return program


@contextmanager
def workspace(python: str | None, timeout: float, simulate: bool) -> Iterator[Workspace]:
    environment = {
        name: value
        for name, value in original_environment().items()
        if name.startswith(KEPT_VARIABLES) or not name.startswith("APEX_")
    }
    check_baseline_is_plain(environment)
    environment, machine = with_simulator(environment) if simulate else environment, this_machine()
    with TemporaryDirectory(prefix="apex-bench-") as name:
        # Another environment's Python finds this package here, and none of its neighbours.
        packages = Path(name, "packages")
        packages.mkdir()
        (packages / "apex_gpu").symlink_to(apex_gpu.__path__[0])
        search_path = filter(None, [str(packages), environment.get("PYTHONPATH")])
        environment["PYTHONPATH"] = os.pathsep.join(search_path)
        python, simulated = python or sys.executable, simulate or machine.simulated
        yield Workspace(Path(name), environment, python, timeout, machine, simulated)

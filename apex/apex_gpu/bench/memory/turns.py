"""Runs a memory benchmark's contenders. The pool holds nothing beside another process, so each
has the GPU to itself: they start together, and none makes a context before its turn."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from apex_gpu.bench.contenders import BASELINE, CONTENDERS, Contender
from apex_gpu.bench.memory.catalog import OWN_CONTENDERS, MemoryProgram
from apex_gpu.bench.worker_process import WorkerProcess, error_line
from apex_gpu.bench.workspace import Skipped, Workspace
from apex_gpu.job.baseline import literal_path

HERE = Path(__file__).parent


@dataclass(frozen=True)
class Figure:
    name: str
    seconds: float | None = None  # None: it ran out of memory
    digest: str | None = None


@dataclass
class Turn:
    figures: dict[str, Figure] = field(default_factory=dict)
    error: str | None = None
    process: dict[str, Any] | None = None  # its entry in the report of `apex run`


@dataclass
class MemoryResult:
    name: str
    about: str
    skipped: str | None = None
    turns: dict[str, Turn] = field(default_factory=dict)

    def differs(self, figure: Figure) -> bool:
        """A job that plain cannot run must give what it gives with room, which is listed first."""
        plain = self.turns[BASELINE].figures
        candidates = [plain[figure.name], *plain.values()] if figure.name in plain else []
        expected = next((each.digest for each in candidates if each.digest), None)
        return None not in (expected, figure.digest) and figure.digest != expected

    @property
    def failed(self) -> bool:
        return any(
            turn.error or any(map(self.differs, turn.figures.values()))
            for turn in self.turns.values()
        )


def driver_flags() -> list[str]:
    """Links to the driver itself, as a container often has neither libcuda.so nor its stub."""
    folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    return [*(f"-L{folder}" for folder in folders), "-l:libcuda.so.1"]


def _compile(source: str, space: Workspace) -> Path:
    nvcc = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    if not nvcc:
        raise Skipped("it needs nvcc")
    program = space.folder / Path(source).stem
    command = [nvcc, "-O2", "-arch=native", str(HERE / source), "-o", str(program)]
    built = subprocess.run([*command, *driver_flags()], capture_output=True, errors="replace")
    if built.returncode:
        raise Skipped(f"it does not compile: {error_line(built.stderr)}")
    return program


def _command(
    program: MemoryProgram, space: Workspace, builds: dict[str, Future[Path]]
) -> list[str]:
    if program.cuda_source:
        return [str(builds[program.cuda_source].result()), program.argument]
    space.require_modules(program.needs)
    return [space.python, "-m", f"{__package__}.scripts", program.argument]


def run_contenders(
    name: str, command: Sequence[str], contenders: Sequence[Contender], space: Workspace
) -> dict[str, Turn]:
    with ExitStack() as stack:
        workers = {}
        for each in contenders:
            log = space.folder / f"{name}-{each.name}.log"
            line = each.command(command, ["--report", literal_path(log.with_suffix(".json"))])
            workers[each.name] = WorkerProcess(line, each.environment_from(space.environment), log)
            stack.callback(workers[each.name].kill)
        for worker in workers.values():
            worker.wait_for_output(space.timeout)
        return {name: _take_turn(worker, space.timeout) for name, worker in workers.items()}


def _take_turn(worker: WorkerProcess, timeout: float) -> Turn:
    try:
        output, _ = worker.process.communicate(b"\n", timeout)
    except subprocess.TimeoutExpired:
        worker.kill()
        return Turn(error=f"it did not finish in {timeout:g} s")
    figures = [Figure(**json.loads(line)) for line in output.splitlines() if line[:1] == b"{"]
    turn, report = Turn({each.name: each for each in figures}), worker.log.with_suffix(".json")
    if worker.process.returncode:
        turn.error = error_line(worker.log.read_text(errors="replace"))
    elif report.exists():
        turn.process = next(iter(json.loads(report.read_text())["processes"]), None)
    return turn


def measure_memory(
    programs: Sequence[MemoryProgram], variants: Sequence[Contender], space: Workspace
) -> Iterator[MemoryResult]:
    known = CONTENDERS | OWN_CONTENDERS
    with ThreadPoolExecutor() as compilers:
        sources = {each.cuda_source for each in programs if each.cuda_source}
        builds = {source: compilers.submit(_compile, source, space) for source in sources}
        for program in programs:
            result = MemoryResult(program.name, program.about)
            contenders = [known[name] for name in (BASELINE, *program.contenders)] + [*variants]
            try:
                command = _command(program, space, builds)
                result.turns = run_contenders(program.name, command, contenders, space)
            except Skipped as why:
                result.skipped = str(why)
            yield result

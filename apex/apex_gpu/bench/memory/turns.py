"""Runs a memory benchmark's contenders. The pool holds nothing beside another process, so each
has the GPU to itself: they start together, and none makes a context before its turn."""

import json
import os
import select
import shutil
import signal
import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from apex_gpu.bench.contenders import BASELINE, CONTENDERS, Contender
from apex_gpu.bench.memory.catalog import OWN_CONTENDERS, MemoryProgram
from apex_gpu.bench.worker_process import error_line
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


class _Player:
    def __init__(
        self, name: str, command: Sequence[str], contender: Contender, space: Workspace
    ) -> None:
        self._timeout = space.timeout
        self._report = space.folder / f"{name}-{contender.name}.json"
        self._errors = self._report.with_suffix(".errors")
        with self._errors.open("wb") as errors:
            self._process = subprocess.Popen(
                contender.command(command, ["--report", literal_path(self._report)]),
                env=contender.environment_from(space.environment),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                start_new_session=True,
            )

    def wait_until_ready(self) -> None:
        assert self._process.stdout
        select.select([self._process.stdout], [], [], self._timeout)

    def take_turn(self) -> Turn:
        try:
            output, _ = self._process.communicate(b"\n", self._timeout)
        except subprocess.TimeoutExpired:
            self.stop()
            return Turn(error=f"it did not finish in {self._timeout:g} s")
        figures = [Figure(**json.loads(line)) for line in output.splitlines() if line[:1] == b"{"]
        turn = Turn({each.name: each for each in figures})
        if self._process.returncode:
            turn.error = error_line(self._errors.read_text(errors="replace"))
        elif self._report.exists():
            turn.process = next(iter(json.loads(self._report.read_text())["processes"]), None)
        return turn

    def stop(self) -> None:
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.communicate()


def _command(
    program: MemoryProgram, space: Workspace, builds: dict[str, Future[Path]]
) -> list[str]:
    if program.cuda_source:
        return [str(builds[program.cuda_source].result()), program.argument]
    if missing := space.missing_modules(program.needs):
        raise Skipped(f"it needs {missing[0]}")
    return [space.python, "-m", f"{__package__}.scripts", program.argument]


def play(
    name: str, command: Sequence[str], contenders: Sequence[Contender], space: Workspace
) -> dict[str, Turn]:
    with ExitStack() as stack:
        players = {}
        for contender in contenders:
            players[contender.name] = _Player(name, command, contender, space)
            stack.callback(players[contender.name].stop)
        for player in players.values():
            player.wait_until_ready()
        return {name: player.take_turn() for name, player in players.items()}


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
                result.turns = play(program.name, command, contenders, space)
            except Skipped as why:
                result.skipped = str(why)
            yield result

"""A scratch machine for one measurement: its own folders, the simulator and made-up processes."""

import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from apex_gpu.analysis.recording import RECORDING_SUFFIX
from apex_gpu.analysis.recording.writer import Recorder
from apex_gpu.bench.synthetic import SyntheticProcess
from apex_gpu.bench.worker_process import error_line
from apex_gpu.errors import ApexError
from apex_gpu.job.environment import with_simulator
from apex_gpu.job.startup import original_environment
from apex_gpu.model.events import Update
from apex_gpu.own_python import apex_command
from apex_gpu.ring.folder import own_folder
from apex_gpu.ring.layout import RECORD, Kind, Records
from apex_gpu.ring.segment import Segment

STOPWATCH = [sys.executable, "-I", "-S", str(Path(__file__).with_name("stopwatch.py"))]
USUAL_KERNELS, USUAL_LAUNCHES = 300, 8000
FUNCTOR = "_ZN2at6native18elementwise_kernelILi128ELi2ENS0_12functor_{:04}IfEEEEviT1_"
SAMPLE_SPACING = 97

# Given the command's stderr, returns once the command has done what is measured.
Waiter = Callable[[Iterator[str]], None]


class Cost(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_bytes: float  # of its largest process


class Sandbox:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.folder = root / own_folder().name
        self.folder.mkdir(mode=0o700)
        self.processes: list[SyntheticProcess] = []
        # An installed package has its byte code.
        ignored = ("APEX_", "PYTHONDONTWRITEBYTECODE")
        env = {
            name: value
            for name, value in original_environment().items()
            if not name.startswith(ignored)
        }
        self.env = with_simulator({**env, "APEX_DIR": str(root)})

    def add_processes(
        self, count: int, kernels: int = USUAL_KERNELS, launches: int = USUAL_LAUNCHES
    ) -> None:
        """The ranks of one job, each with that many launches in its ring."""
        names = ["", "cuStreamSynchronize", *map(FUNCTOR.format, range(kernels))]
        for rank in range(count):
            process = SyntheticProcess(self.folder, names, job=b"width", rank=rank)
            process.write(_steps(kernels, 0, launches))
            self.processes.append(process)

    def record(self, updates: int, launches: int, kernels: int = USUAL_KERNELS) -> str:
        """Records one more process, which makes `launches` between each update and the next."""
        self.add_processes(1, kernels, 0)
        process = self.processes.pop()
        segment = Segment(process.path)
        recorder = Recorder(self.root / f"{segment.identity.id}{RECORDING_SUFFIX}")
        for update in range(updates):
            records = _steps(kernels, update * launches, launches)
            process.write(records)
            state = replace(segment.read_state(), ticks=int(records["time"].max()))
            recorder.add(
                Update(segment.identity, [] if update else segment.names, 0, records, state)
            )
        recorder.close(0)
        segment.close()
        process.end()
        process.path.unlink()
        return str(self.root)

    def apex(self, *arguments: str, until: Waiter | None = None) -> Cost:
        return self.time(apex_command(*arguments), until)

    def time(self, command: Sequence[str], until: Waiter | None = None) -> Cost:
        result = self.root / "cost"
        with subprocess.Popen(
            [*STOPWATCH, result, *command],
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            errors="replace",
        ) as child:
            assert child.stderr
            try:
                if until:
                    until(child.stderr)
                    child.terminate()
                complaint = child.stderr.read()
                child.wait()
            finally:
                child.terminate()
        if child.returncode:
            raise ApexError(error_line(complaint))
        return Cost(*map(float, result.read_text().split()))


@contextmanager
def empty_sandbox() -> Iterator[Sandbox]:
    with TemporaryDirectory(prefix="apex-bench-") as root:
        sandbox = Sandbox(Path(root))
        try:
            yield sandbox
        finally:
            for process in sandbox.processes:
                process.end()


def _steps(kernels: int, first: int, count: int) -> Records:
    """Steps that launch every kernel once and then synchronise, with a few GPU samples."""
    numbers = np.arange(first, first + count)
    calls = np.zeros(count, RECORD)
    calls["subject"] = 1 + numbers % (kernels + 1)
    calls["kind"] = np.where(calls["subject"] == 1, Kind.SYNC, Kind.LAUNCH)
    calls["time"] = 5000 * numbers + numbers**2 % 997
    calls["duration"] = 100 + numbers % 89
    samples = calls[(numbers % SAMPLE_SPACING == 0) & (calls["subject"] > 1)]
    samples["kind"], samples["amount"] = Kind.GPU_TIME, 2000
    return np.concatenate([calls, samples]).astype(RECORD)

"""One contender's processes: usually one, or several copies that act together."""

import json
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from apex_gpu.bench.contenders import Contender
from apex_gpu.bench.results import Measurement
from apex_gpu.bench.worker_process import ContenderFailed, WorkerProcess
from apex_gpu.bench.workspace import Workspace
from apex_gpu.errors import ApexError
from apex_gpu.job.baseline import literal_path
from apex_gpu.ring.live import live_segments
from apex_gpu.ring.state import State
from apex_gpu.support.process_tree import ProcessTree

EXIT_SECONDS = 30
COMPILE_PATIENCE = 4

Reply = dict[str, Any]


class Team:
    """After a failure it holds the reason in `measurement.error`, and answers with no replies."""

    def __init__(self, contender: Contender, space: Workspace, label: str) -> None:
        self.contender = contender
        self.measurement = Measurement()
        self.workers: list[WorkerProcess] = []
        self.descriptions: list[Reply] = []
        self._space = space
        self._patience = space.timeout * (COMPILE_PATIENCE if contender.peer == "compile" else 1)
        self._deadline = 0.0
        self._stem = f"{label}-{contender.name}"
        self._recordings: list[Path] = []

    @property
    def is_working(self) -> bool:
        return self.measurement.error is None

    def start(
        self,
        program: Sequence[str],
        environment: Mapping[str, str] | None = None,
        core: int | None = None,
        record: Path | None = None,
    ) -> None:
        """Starts one more copy, and does not wait for it."""
        stem = f"{self._stem}-{len(self.workers)}" if self.workers else self._stem
        options = ["--quiet", "--report", literal_path(self._space.folder / f"{stem}.json")]
        if record and self.contender.apex == "run":
            self._recordings.append(record / stem)
            options += ["--record", literal_path(record / stem)]
        with self._failing_alone():
            base = self.contender.environment_from(
                {**self._space.environment, **(environment or {})}
            )
            command = self.contender.command(program, options)
            self.workers.append(
                WorkerProcess(command, base, self._space.folder / f"{stem}.log", core)
            )

    def expect_turns_of(self, seconds: float) -> None:
        """Once running, a contender that hangs is given up on sooner."""
        if self.contender.peer != "compile":
            self._patience = min(self._patience, 20 + 10 * seconds)

    def send(self, method: str, **arguments: Any) -> None:
        if self.is_working:
            self._deadline = time.monotonic() + self._patience
            for worker in self.workers:
                worker.send(method, **arguments)

    def receive(self) -> list[Reply]:
        if self.is_working:
            with self._failing_alone():
                return [worker.receive(self._deadline) for worker in self.workers]
        return []

    def ask(self, method: str, **arguments: Any) -> list[Reply]:
        self.send(method, **arguments)
        return self.receive()

    def trees(self) -> list[ProcessTree]:
        return [ProcessTree(worker.process.pid) for worker in self.workers]

    def private_bytes(self) -> int:
        return sum(tree.memory_bytes("RssAnon", "RssShmem") for tree in self.trees())

    def shim_states(self) -> list[State]:
        pids = {each["pid"] for each in self.descriptions} if self.contender.apex else set()
        return [each.read_state() for each in live_segments() if each.identity.pid in pids]

    def shim_counters(self) -> Counter[str]:
        return sum((Counter(state.counters) for state in self.shim_states()), Counter())

    def wait_for_exit(self, deadline: float) -> None:
        if self.is_working:
            with self._failing_alone():
                for worker in self.workers:
                    worker.wait_for_exit(deadline)
        with suppress(OSError, ValueError):
            report = self._space.folder / f"{self._stem}.json"
            self.measurement.report = json.loads(report.read_bytes())
        for recording in self._recordings:
            truth = json.dumps({"steps": self.measurement.steps})
            recording.with_name(f"{recording.name}.steps.json").write_text(truth + "\n")

    def kill(self) -> None:
        for worker in self.workers:
            worker.kill()

    @contextmanager
    def _failing_alone(self) -> Iterator[None]:
        try:
            yield
        except (ContenderFailed, ApexError, OSError) as error:
            self.measurement.error = str(error)
            self.kill()


def ask_together(
    teams: Iterable[Team], method: str, **arguments: Any
) -> list[tuple[Team, list[Reply]]]:
    """For work that is not timed. Leaves out the teams that fail."""
    teams = list(teams)
    for team in teams:
        team.send(method, **arguments)
    return [(team, replies) for team in teams if (replies := team.receive())]


def wait_until_ready(teams: Iterable[Team]) -> None:
    for team, replies in ask_together(teams, "describe"):
        team.descriptions = replies
        team.measurement.start_seconds = replies[0]["time"] - team.workers[0].started


def dismiss(teams: Sequence[Team]) -> None:
    """Lets the processes end by themselves, so that a crash at exit counts as a failure."""
    for team in teams:
        for worker in team.workers:
            worker.ask_to_exit()
    deadline = time.monotonic() + EXIT_SECONDS
    for team in teams:
        team.wait_for_exit(deadline)
        team.kill()


@contextmanager
def killed_afterwards() -> Iterator[list[Team]]:
    """Leaves no process behind, whatever interrupts the benchmark."""
    teams: list[Team] = []
    try:
        yield teams
    finally:
        for team in teams:
            team.kill()


def share_deferred(counters: Counter[str]) -> float | None:
    return counters["launches_deferred"] / counters["launches"] if counters["launches"] else None

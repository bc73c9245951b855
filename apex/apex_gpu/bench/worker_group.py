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
from apex_gpu.support.turns import in_turns

EXIT_SECONDS = 30
COMPILE_TIME_FACTOR = 4

Reply = dict[str, Any]


class WorkerGroup:
    """After a failure it holds the reason in `measurement.error`, and answers with no replies."""

    def __init__(
        self,
        contender: Contender,
        space: Workspace,
        label: str,
        program: Sequence[str],
        copies: int = 1,
        core: int | None = None,
        record: Path | None = None,
    ) -> None:
        self.contender, self.name = contender, contender.name
        self.measurement = Measurement()
        self.workers: list[WorkerProcess] = []
        self.descriptions: list[Reply] = []
        self.counted = Counter[str]()  # by the shim, in the latest counting()
        self.steps = 0  # that each process has taken
        self.warming: list[tuple[int, float]] = []  # steps and their seconds, until it settled
        self._space, self._program, self._core = space, program, core
        self._record = record if contender.apex == "run" else None
        self._timeout = space.timeout * (COMPILE_TIME_FACTOR if contender.peer == "compile" else 1)
        self._deadline = 0.0
        stem = f"{label}-{contender.name}"
        self._stems = [stem, *(f"{stem}-{copy}" for copy in range(1, copies))]

    @property
    def is_working(self) -> bool:
        return self.measurement.error is None

    def start(self) -> None:
        """Does not wait for the processes."""
        with self._catching_failure():
            environment = self.contender.environment_from(self._space.environment)
            for stem in self._stems:
                log = self._space.folder / f"{stem}.log"
                options = ["--quiet", "--report", literal_path(log.with_suffix(".json"))]
                if self._record:
                    options += ["--record", literal_path(self._record / stem)]
                command = self.contender.command(self._program, options)
                self.workers.append(WorkerProcess(command, environment, log, self._core))

    def expect_turns_of(self, seconds: float) -> None:
        """Once running, a contender that hangs is given up on sooner."""
        if not self.contender.traces:
            self._timeout = min(self._timeout, 20 + 10 * seconds)

    def send(self, method: str, **arguments: Any) -> None:
        if self.is_working:
            self._deadline = time.monotonic() + self._timeout
            for worker in self.workers:
                worker.send(method, **arguments)

    def receive(self) -> list[Reply]:
        if self.is_working:
            with self._catching_failure():
                replies = [worker.receive(self._deadline) for worker in self.workers]
                self.steps = replies[0].get("steps", self.steps)
                return replies
        return []

    def is_busy_after(self, seconds: float) -> bool:
        """Waits for an answer, and leaves it unread. One that is overdue is not waited for."""
        is_due = self.is_working and time.monotonic() < self._deadline
        return is_due and not all(worker.wait_for_output(seconds) for worker in self.workers)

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

    def record_shim(self, steps: int) -> bool:
        """Fills in what was counted over so many steps. False if there is no shim to ask."""
        measured, states = self.measurement, self.shim_states()
        if states:
            measured.launches_per_step = self.counted["launches"] / steps
            measured.share_deferred = share_deferred(self.counted)
            if self.contender.replays:
                measured.share_replayed = share_replayed(self.counted)
            measured.features = {
                name: f"{state.reason} {state.detail}".strip()
                for name, state in states[0].features.items()
            }
            measured.counters = dict(self.counted)
        return bool(states)

    def wait_for_exit(self, deadline: float) -> None:
        if self.is_working:
            with self._catching_failure():
                for worker in self.workers:
                    worker.wait_for_exit(deadline)
        with suppress(OSError, ValueError):
            report = self._space.folder / f"{self._stems[0]}.json"
            self.measurement.report = json.loads(report.read_bytes())
        if self._record:
            truth = json.dumps({"steps": self.measurement.steps}) + "\n"
            for stem in self._stems:
                (self._record / f"{stem}.steps.json").write_text(truth)

    def kill(self) -> None:
        for worker in self.workers:
            worker.kill()

    @contextmanager
    def _catching_failure(self) -> Iterator[None]:
        try:
            yield
        except (ContenderFailed, ApexError, OSError) as error:
            self.measurement.error = str(error)
            self.kill()


def ask_together(
    groups: Iterable[WorkerGroup], method: str, **arguments: Any
) -> list[tuple[WorkerGroup, list[Reply]]]:
    """For work that is not timed. Leaves out the groups that fail."""
    groups = list(groups)
    for group in groups:
        group.send(method, **arguments)
    return [(group, replies) for group in groups if (replies := group.receive())]


def run_at_once(steps: Mapping[WorkerGroup, int]) -> None:
    for group in steps:
        group.send("run", steps=steps[group])
    for group in steps:
        group.receive()


def stop(groups: Sequence[WorkerGroup]) -> None:
    """Lets the processes end by themselves, so that a crash at exit counts as a failure."""
    for group in groups:
        for worker in group.workers:
            worker.ask_to_exit()
    deadline = time.monotonic() + EXIT_SECONDS
    for group in groups:
        group.wait_for_exit(deadline)
        group.kill()


@contextmanager
def running(groups: Sequence[WorkerGroup]) -> Iterator[None]:
    """Starts them all at once, and leaves no process behind, whatever interrupts the block."""
    try:
        for group in groups:
            group.start()
        for group, replies in ask_together(groups, "describe"):
            group.descriptions = replies
            group.measurement.start_seconds = replies[0]["time"] - group.workers[0].started
        yield
        stop(groups)
    finally:
        for group in groups:
            group.kill()


@contextmanager
def counting(groups: Sequence[WorkerGroup]) -> Iterator[None]:
    before = {group: group.shim_counters() for group in groups}
    yield
    for group in groups:
        group.counted = group.shim_counters() - before[group]


def timed_turns(groups: Sequence[WorkerGroup], rounds: int) -> Iterator[WorkerGroup]:
    """Yields each group that still works, whenever it is its turn."""
    with counting(groups):
        yield from (group for group in in_turns(groups, range(rounds)) if group.is_working)


def share_deferred(counters: Counter[str]) -> float | None:
    return counters["launches_deferred"] / counters["launches"] if counters["launches"] else None


def share_replayed(counters: Counter[str]) -> float:
    return counters["launches_replayed"] / max(1, counters["launches"])

"""Follows live processes through their segments, and the GPUs through NVML.

    with Monitor() as monitor:
        while True:
            monitor.watch(1.0)
            draw(monitor.snapshot())

A monitor is for one thread. Snapshots never change, so any thread may use them.
"""

import math
import os
import resource
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from apex_gpu.analysis.builder import SnapshotBuilder
from apex_gpu.analysis.gpus import GpuReader
from apex_gpu.model.events import Event, GpuReadings, Omissions, Update
from apex_gpu.model.snapshot import Snapshot
from apex_gpu.ring.folder import (
    MOST_PROCESSES,
    Run,
    folder_problem,
    user_folders,
    users_segment_paths,
)
from apex_gpu.ring.layout import RECORD, Records
from apex_gpu.ring.poll_timer import File, PollTimer
from apex_gpu.ring.segment import Segment, SegmentError
from apex_gpu.ring.skipped import MOST_PROBLEMS, SkippedSegments
from apex_gpu.ring.state import Schedule
from apex_gpu.ring.unwatched import UnwatchedCounter
from apex_gpu.services.governor.status import published
from apex_gpu.services.oracle.service import Oracle
from apex_gpu.services.oracle.sharing import Sharing, read_sharing
from apex_gpu.services.scheduler.code_checker import CodeChecker
from apex_gpu.services.scheduler.published import published_schedule
from apex_gpu.support.text import counted, printable

if TYPE_CHECKING:
    from apex_gpu.services.scheduler.access import Analyzer

UPDATE_SECONDS, UPDATE_RECORDS = 0.5, 65_536
RECENT_SECONDS = 30.0
FILES_A_PROCESS, OTHER_FILES = 2, 64


class _ProcessReader:
    """Empties a ring often, and hands its records on in batches that are worth analysing."""

    def __init__(self, segment: Segment, emit: Callable[[Event], None]) -> None:
        self.segment, self._emit = segment, emit
        self._batches: list[Records] = []
        self._names_sent = self._lost = 0
        self._schedule: Schedule | None = None
        self._is_waiting = False
        self.gpus: list[str] = []
        self.oracle: Oracle | None = None
        self.scheduler: CodeChecker | None = None

    @property
    def longest_sleep(self) -> float:
        """How long it can go without a poll, while its process writes no record."""
        services = (each.longest_sleep for each in (self.oracle, self.scheduler) if each)
        # A process that waits for its GPU is not idle, and its power is worth following.
        return min([UPDATE_SECONDS if self._is_waiting else math.inf, *services])

    def read(self) -> bool:
        """Returns whether there were records."""
        dropped = self.segment.records_dropped
        records = self.segment.read_records()
        if self.oracle:
            self.oracle.follow(records)
        if self.scheduler:
            self.scheduler.poll()
        if lost := self.segment.records_dropped - dropped:
            if self._batches:
                self.send()
            self._lost += lost
        if len(records):
            self._batches.append(records)
        if sum(map(len, self._batches)) >= UPDATE_RECORDS:
            self.send()
        return bool(len(records))

    def send(self, alive: bool = True) -> None:
        state = self.segment.read_state(alive)
        if self.segment.word("messages_sent"):
            self._schedule = published_schedule(self.segment.path) or self._schedule
            state = replace(state, schedule=self._schedule)
        records = np.frombuffer(b"".join(batch.data for batch in self._batches), RECORD)
        names = self.segment.names[self._names_sent :]
        self._emit(Update(self.segment.identity, names, self._lost, records, state))
        self._batches, self._lost, self.gpus = [], 0, state.gpus
        self._names_sent += len(names)
        self._is_waiting = bool(state.calls or state.queue_depth)


class Monitor:
    """Follows this user's live processes, or every user's that it may read.

    Given a `run`, it follows that job alone, keeps ended processes and judges their whole life.
    Otherwise ended processes disappear, and `time_use` and the verdict cover the last 30 seconds.
    With `runs_services` it is their oracle and scheduler, except
    for those that have another `apex run`.
    """

    def __init__(
        self,
        all_users: bool = False,
        *,
        run: Run | None = None,
        read_gpus: bool = True,
        keep_ended: bool = False,
        runs_services: bool = False,
        listener: Callable[[Event], None] | None = None,
    ) -> None:
        self._all_users, self._run, self._listener = all_users, run, listener
        self._reads_gpus, self._keeps_ended = read_gpus, keep_ended or run is not None
        self._steers_pools = runs_services
        self._builder = SnapshotBuilder(None if run else RECENT_SECONDS)
        self._readers: dict[Path, _ProcessReader] = {}
        self._skipped = SkippedSegments(keeps_problems=run is not None)
        self._unwatched = UnwatchedCounter(all_users, run)
        self._omissions = Omissions({}, [])
        self._unknown_gpus: set[str] = set()
        self._gpu_reader: GpuReader | None = None
        self._tried_simulator = self._has_polled = False
        self._next_update = 0.0
        self._analyzer: Analyzer | None = None
        files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._most_followed = min(MOST_PROCESSES, max(1, (files - OTHER_FILES) // FILES_A_PROCESS))
        self._left_out = 0
        self._timer = PollTimer(all_users, run.id if run else "")

    def __enter__(self) -> "Monitor":
        return self

    def __exit__(self, *_: object) -> None:
        while self._readers:
            self._readers.popitem()[1].segment.close()
        self._timer.close()
        self._stop_analysing()

    def watch(self, seconds: float) -> None:
        """Polls for that long."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self.poll()
            self.wait(left)

    def wait(self, seconds: float = math.inf, *files: File) -> None:
        """Sleeps until a poll is due, `seconds` have passed, or one of `files` is readable."""
        self._timer.wait(
            min([seconds, *(each.longest_sleep for each in self._readers.values())]), files
        )

    def poll(self) -> None:
        """Call this after every wait(), or a busy process's ring overflows."""
        self._poll(update=time.monotonic() >= self._next_update)

    def snapshot(self) -> Snapshot:
        self._poll(update=True)
        return self._snapshot()

    def final_snapshot(self) -> Snapshot:
        """Looks for steps once more, also in processes that live on. It ends the monitor's use."""
        self._poll(update=True)
        self._stop_analysing()
        self._builder.finish()
        return self._snapshot()

    def _stop_analysing(self) -> None:
        if self._analyzer:
            self._analyzer.close()

    def _scheduler_for(self, segment: Segment) -> CodeChecker | None:
        if segment.identity.uid != os.geteuid():
            return None
        if not segment.is_enabled("reorder"):
            return CodeChecker(segment) if segment.is_enabled("batch") else None
        from apex_gpu.services.scheduler.access import Analyzer
        from apex_gpu.services.scheduler.service import Scheduler

        self._analyzer = self._analyzer or Analyzer()
        return Scheduler(segment, self._analyzer)

    def _note_omissions(self) -> None:
        # A path may hold any bytes, and a recording only text.
        omissions = Omissions(self._unwatched.collect(), list(map(printable, self._problems())))
        if omissions != self._omissions:
            self._omissions = omissions
            self._emit(omissions)

    def _problems(self) -> Iterator[str]:
        yield from self._skipped.problems()
        folders = filter(os.path.isdir, user_folders(self._all_users))
        if closed := [str(each) for each in folders if not os.access(each, os.R_OK | os.X_OK)]:
            yield f"no permission to read {', '.join(closed[:MOST_PROBLEMS])}"
        # A reader of every user's files may have been given them read-only.
        elif not self._all_users and (problem := folder_problem()):
            yield problem
        if self._left_out:
            yield (
                f"{counted(self._left_out, 'process')} left out: {self._most_followed:,} are "
                "followed at once, which a low `ulimit -n` reduces"
            )
        if self._gpu_reader and self._gpu_reader.problems:
            yield from self._gpu_reader.problems
        elif unknown := sorted(self._unknown_gpus)[:MOST_PROBLEMS]:
            yield f"no readings of {', '.join(unknown)}, which NVML does not list"

    def _snapshot(self) -> Snapshot:
        snapshot = self._builder.snapshot(time.time(), [])
        simulated = any(gpu.simulated for gpu in snapshot.gpus)
        ids = {process.identity.id for process in snapshot.processes}
        return replace(snapshot, governing=published(simulated, ids))

    def _emit(self, event: Event) -> None:
        self._builder.add(event)
        if self._listener:
            self._listener(event)

    def _poll(self, update: bool) -> None:
        self._discover()
        has_news = False
        for path, reader in list(self._readers.items()):
            try:
                # Asked first, so that a dead process's last records are all read.
                alive = reader.segment.is_alive()
                if reader.read():
                    self._timer.stay_awake()
                # Energy counts from the first kernel, so that one is not kept waiting.
                starts = not reader.gpus and reader.segment.has_used_a_gpu()
                if update or starts or not alive:
                    reader.send(alive)
                has_news |= starts or not alive
                if not alive:
                    self._retire(path, None)
            except (SegmentError, OSError) as error:
                self._retire(path, error)
        if update or has_news:
            self._read_gpus()
        if update:
            self._note_omissions()
            self._next_update = time.monotonic() + UPDATE_SECONDS

    def _discover(self) -> None:
        paths = self._run.segment_paths() if self._run else users_segment_paths(self._all_users)
        new = list(set(paths) - self._readers.keys() - self._skipped.paths)
        room = self._most_followed - len(self._readers)
        self._left_out = len(new[room:])
        for path in new[:room]:
            try:
                segment = Segment(path)
                self._readers[path] = _ProcessReader(segment, self._emit)
                if self._steers_pools and (self._run or not segment.identity.run):
                    self._readers[path].oracle = Oracle(segment, self._read_sharing)
                    self._readers[path].scheduler = self._scheduler_for(segment)
                if not self._run and not self._has_polled:
                    segment.skip_history()
            except FileNotFoundError:
                pass
            except (SegmentError, OSError) as error:
                self._retire(path, error)
        self._has_polled = True
        # A process whose file was deleted has no way to wake its readers.
        if self._readers.keys() - set(paths):
            self._timer.stay_awake()
        self._skipped.forget_deleted(paths)

    def _retire(self, path: Path, error: Exception | None) -> None:
        self._skipped.add(path, error)
        if reader := self._readers.pop(path, None):
            reader.segment.close()
            if self._keeps_ended:
                self._builder.retire(reader.segment.identity.id)
            else:
                self._builder.forget(reader.segment.identity.id)
            if self._run:
                self._run.discard(path)

    def _read_gpus(self) -> None:
        in_use = self._builder.gpus_in_use()
        if not self._reads_gpus or (self._run and not in_use):
            return
        readings = self._start_gpu_reader().read(in_use if self._run else None)
        if not self._run:
            self._builder.forget_gpus()
            self._unknown_gpus.clear()
        self._emit(GpuReadings(time.time(), readings))
        unknown = self._unknown_gpus | in_use
        self._unknown_gpus = {uuid for uuid in unknown if not self._builder.has_readings_of(uuid)}

    def _read_sharing(self, uuid: str) -> Sharing:
        self._start_gpu_reader().start()
        return read_sharing(uuid)

    def _start_gpu_reader(self) -> GpuReader:
        simulated = self._builder.has_simulated_process() or any(
            each.segment.identity.simulated for each in self._readers.values()
        )
        if self._gpu_reader is None:
            self._gpu_reader = GpuReader(simulate=simulated and self._run is not None)
        if self._gpu_reader.problems and simulated and not self._tried_simulator:
            self._gpu_reader, self._tried_simulator = GpuReader(simulate=True), True
        return self._gpu_reader

"""Answers the messages of one live process that has `reorder` on."""

from collections import Counter, defaultdict
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace

import numpy as np

from apex_gpu._reader import lib
from apex_gpu.ring.folder import POLL_SECONDS
from apex_gpu.ring.segment import LONGEST_NAME, Segment
from apex_gpu.ring.state import Dag, KernelBarrier, Schedule
from apex_gpu.services.scheduler import footprint
from apex_gpu.services.scheduler.access import Analyzer, Barrier, Result
from apex_gpu.services.scheduler.code_checker import HEARTBEAT_SECONDS, CodeChecker
from apex_gpu.services.scheduler.mailbox import Message, checksum, structure
from apex_gpu.services.scheduler.published import publish
from apex_gpu.services.scheduler.work import Work

MOST_IMAGE_BYTES = 2 << 30
MOST_BARRIERS, MOST_DAGS, MOST_PLANS = 50, 3, 256
TIMES = structure("apex_plan_times")
NO_CODE = "APEX could not get its machine code"
# Those that the shim finds in a launch's arguments. The analysis words its own.
REASONS = {
    lib.APEX_BARRIER_NO_CODE: NO_CODE,
    lib.APEX_BARRIER_NO_BUFFER: "it uses an address that starts in no buffer among its arguments",
    lib.APEX_BARRIER_OTHER_MEMORY: "it touches host, managed, mapped or shared memory",
    lib.APEX_BARRIER_MIXED_POINTER: "it mixes one of its pointers with a value loaded from memory",
    lib.APEX_BARRIER_UNUSUAL_NODE: "it is of a kind that APEX does not move",
}
OUTCOMES = ("kept", "no_gain", "untimed", "no_branches")  # the most telling first


class Scheduler(CodeChecker):
    def __init__(self, segment: Segment, analyzer: Analyzer) -> None:
        super().__init__(segment)
        self._segment, self._analyzer = segment, analyzer
        self._images: dict[int, bytes] = {}
        self._analyses: list[tuple[Future[dict[str, Result]], list[Message]]] = []
        self._reasons: dict[str, str] = {}  # by kernel
        self._barriers: Counter[tuple[str, str]] = Counter()
        self._dags: dict[int, Dag] = {}  # by message

    @property
    def longest_sleep(self) -> float:
        """How long it can go without a poll. A message wakes the monitor by itself."""
        return min(super().longest_sleep, POLL_SECONDS if self._analyses else 2 * HEARTBEAT_SECONDS)

    def _read(self, messages: list[Message]) -> None:
        super()._read(messages)
        self._read_own(messages)
        self._answer_kernels()

    def _read_own(self, messages: list[Message]) -> None:
        kernels: dict[tuple[int, int], list[Message]] = defaultdict(list)
        has_news = False
        for message in messages:
            if message.kind == lib.APEX_MESSAGE_IMAGE:
                self._keep_image(message)
            elif message.kind == lib.APEX_MESSAGE_KERNEL:
                kernels[message.about, message.detail].append(message)
            elif message.kind != lib.APEX_MESSAGE_PACKED_CODE:
                with suppress(ValueError):
                    self._plan_or_note(message)
                    has_news = True
        for (image, architecture), asked in kernels.items():
            self._analyses.append((self._analyse(image, architecture, asked), asked))
        if has_news:
            publish(self._segment.path, self._schedule())

    def _keep_image(self, message: Message) -> None:
        is_intact = checksum(0, message.body[: lib.APEX_IMAGE_HEAD_BYTES]) == message.detail
        if is_intact and sum(map(len, self._images.values())) < MOST_IMAGE_BYTES:
            self._images[message.number] = message.body

    def _analyse(
        self, image: int, architecture: int, messages: list[Message]
    ) -> Future[dict[str, Result]]:
        names = {_name_in(message) for message in messages}
        if image in self._images:
            simulated = self._segment.identity.simulated
            return self._analyzer.submit(self._images[image], architecture, names, simulated)
        future: Future[dict[str, Result]] = Future()
        future.set_result(dict.fromkeys(names, Barrier(NO_CODE)))
        return future

    def _answer_kernels(self) -> None:
        for analysis in [each for each in self._analyses if each[0].done()]:
            self._analyses.remove(analysis)
            future, messages = analysis
            for message in messages:
                result = footprint.within_limits(future.result()[_name_in(message)])
                if isinstance(result, Barrier):
                    self._reasons[_name_in(message)[:LONGEST_NAME]] = result.reason
                self._mailbox.answer(message, footprint.encode(result))

    def _plan_or_note(self, message: Message) -> None:
        if message.kind != lib.APEX_MESSAGE_TIMES:
            work = Work(message.body)
            self._mailbox.answer(message, work.answer())
            self._note_plan(message, work)
        elif message.about in self._dags:
            [(ordered, branched, is_kept)] = np.frombuffer(message.body, TIMES).tolist()
            self._dags[message.about] = replace(
                self._dags[message.about],
                outcome="kept" if is_kept else "no_gain",
                ordered_seconds=ordered / 1e9 or None,
                branched_seconds=branched / 1e9 or None,
            )

    def _note_plan(self, message: Message, work: Work) -> None:
        known = self._segment.read_names()
        names = [known[each] if each < len(known) else "" for each in work.tasks["subject"]]
        barriers = np.flatnonzero(work.tasks["barrier"]).tolist()
        self._barriers |= Counter(
            (names[task], self._reason(names[task], int(work.tasks["barrier"][task])))
            for task in barriers
        )
        symbols = {name: place for place, name in enumerate(dict.fromkeys(names))}
        self._dags[message.number] = Dag(
            source="graph" if message.kind == lib.APEX_MESSAGE_GRAPH else "batch",
            outcome="untimed" if work.is_worth_trying else "no_branches",
            symbols=list(symbols),
            tasks=[symbols[name] for name in names],
            barriers=barriers,
            edges=work.hazards(),
        )
        if len(self._dags) > MOST_PLANS:
            del self._dags[max(self._dags, key=lambda number: _rank(self._dags[number]))]

    def _reason(self, name: str, barrier: int) -> str:
        return REASONS.get(barrier) or self._reasons.get(name, "its analysis was not usable")

    def _schedule(self) -> Schedule:
        return Schedule(
            dags=sorted(self._dags.values(), key=_rank)[:MOST_DAGS],
            barriers=[
                KernelBarrier(symbol, reason, count)
                for (symbol, reason), count in self._barriers.most_common(MOST_BARRIERS)
            ],
        )


def _name_in(message: Message) -> str:
    return message.body.decode(errors="replace")


def _rank(dag: Dag) -> tuple[int, int]:
    return -len(dag.tasks), OUTCOMES.index(dag.outcome)

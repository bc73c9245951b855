"""A mix of programs and a server, kept running for minutes beside plain twins."""

import time
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, takewhile

import numpy as np

from apex_gpu.bench.catalog import Program
from apex_gpu.bench.contenders import BASELINE, NOISE, Contender, named_contender
from apex_gpu.bench.stepped import SteppedProgram, Timing, started
from apex_gpu.bench.tables import cell
from apex_gpu.bench.worker_group import WorkerGroup, ask_together, run_at_once
from apex_gpu.bench.workspace import Workspace
from apex_gpu.support.tables import table_lines
from apex_gpu.support.text import duration, size
from apex_gpu.support.turns import in_turns

SERVER = Program("server", "endurance", "two spawned workers, five graphs each", ".server:serving")
# Short turns, so that the machine's drift falls on every contender alike.
REQUESTS_PER_TURN = 100
SERVER_WARM_UP_TURNS = 5
ROUNDS = 12
# A longer run has more rounds, as a long turn would be taken for a hang.
LONGEST_ROUND_SECONDS = 25
SERVER_SHARE_OF_TIME = 0.55
REPORTED = ("launches", "launches_deferred", "graph_launches")


@dataclass
class Outcome:
    """One contender on one program."""

    program: str
    contender: str
    error: str | None = None
    steps: int = 0
    checks: int = 0  # comparisons of the output and every weight with plain's
    mismatches: int = 0
    launches: int | None = None
    launches_deferred: int | None = None
    graph_launches: int | None = None
    # Host memory not backed by files, over all its processes, after each round.
    private_bytes: list[int] = field(default_factory=list)
    latency_seconds: dict[str, float] = field(default_factory=dict)  # the server's percentiles


@dataclass
class Endurance:
    seconds: float
    outcomes: list[Outcome]

    @property
    def failed(self) -> bool:
        return any(each.error or each.mismatches for each in self.outcomes)


def measure_endurance(
    programs: Sequence[Program],
    contenders: Sequence[Contender],
    space: Workspace,
    seconds: float,
    rehearsal: bool,
) -> Endurance:
    """The server has the GPU to itself in each round. The others take turns in one round, and all
    run at once in the next."""
    round_seconds = min(seconds / ROUNDS, LONGEST_ROUND_SECONDS)
    turn = round_seconds * (1 - SERVER_SHARE_OF_TIME) / len(programs)
    # A twin shares the GPU, so a turn takes about twice as long as plain's would alone.
    timing = Timing(ROUNDS, turn / 2, min(turn, 0.3), rehearsal)
    server = SteppedProgram(
        SERVER, [contenders[0], named_contender(NOISE), *contenders[1:]], space, timing
    )
    mix = [SteppedProgram(program, contenders, space, timing) for program in programs]
    outcomes = {
        group: Outcome(program.result.name, group.name)
        for program in (server, *mix)
        for group in program.groups
    }
    with started([server, *mix]):
        steps = {program: program.warm_up(len(mix) * len(contenders)) or 0 for program in mix}
        ask_together(server.groups, "run", steps=SERVER_WARM_UP_TURNS * REQUESTS_PER_TURN)
        ask_together(server.groups, "take_latencies")
        latencies = {group: array("d") for group in server.groups}
        start, rounds = time.monotonic(), 0
        while time.monotonic() < start + seconds and server.groups[0].is_working:
            _serve(server.groups, round_seconds * SERVER_SHARE_OF_TIME)
            for group, replies in ask_together(server.groups, "take_latencies"):
                latencies[group].extend(replies[0]["seconds"])
            for together in [mix] if rounds % 2 else [[program] for program in mix]:
                run_at_once({group: steps[each] for each in together for group in each.groups})
            _check((server, *mix), outcomes)
            rounds += 1
        elapsed = time.monotonic() - start
        for group, taken in latencies.items():
            if taken and group.is_working:
                found = np.percentile(taken, [50, 99]).tolist()
                outcomes[group].latency_seconds = dict(zip(("p50", "p99"), found, strict=True))
    for group, outcome in outcomes.items():
        outcome.error = group.measurement.error
        for name in REPORTED:
            setattr(outcome, name, (group.measurement.report or {}).get(name))
    return Endurance(elapsed, list(outcomes.values()))


def _serve(groups: Sequence[WorkerGroup], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    rounds = takewhile(lambda _: time.monotonic() < deadline and groups[0].is_working, count())
    for group in in_turns(groups, rounds):
        group.ask("run", steps=REQUESTS_PER_TURN)


def _check(programs: Sequence[SteppedProgram], outcomes: dict[WorkerGroup, Outcome]) -> None:
    digests = dict(ask_together(outcomes, "digest", weights=True))
    for program in programs:
        expected = digests.get(program.groups[0])
        for group in (group for group in program.groups if expected and group in digests):
            outcome, found = outcomes[group], digests[group]
            outcome.steps = found[0]["steps"]
            outcome.checks += 1
            outcome.mismatches += found != expected or not found[0]["finite"]
            outcome.private_bytes.append(group.private_bytes())


def endurance_lines(result: Endurance) -> Iterator[str]:
    plain = {each.program: each for each in result.outcomes if each.contender == BASELINE}
    heading = ["", "steps", "launches", "deferred", "graphs", "same bits", "host memory, 2nd half"]
    rows = [
        [
            f"{each.program} ({each.contender})",
            f"{each.steps:,}",
            *(cell(getattr(each, name), "{:,}".format) for name in REPORTED),
            f"{each.checks - each.mismatches} of {each.checks}",
            f"{_growth(each)}, plain {_growth(plain[each.program])}",
        ]
        for each in result.outcomes
        if each.contender != BASELINE and each.checks
    ]
    yield ""
    yield f"Endurance, {result.seconds:.0f} s"
    yield from table_lines(heading, rows)
    if expected := plain[SERVER.name].latency_seconds:
        rows = [
            [each.contender]
            + [
                f"{duration(found[name])} ({found[name] / expected[name] - 1:+.1%})"
                for name in found
            ]
            for each in result.outcomes
            if (found := each.latency_seconds)
        ]
        yield ""
        yield "The server's latency"
        yield from table_lines(["", *expected], rows)
    for each in result.outcomes:
        if each.error:
            yield f"  {each.program} ({each.contender}) FAILED: {each.error}"
        elif each.mismatches:
            yield f"  {each.program} ({each.contender}) DIFFERS from plain, or is not finite"


def _growth(outcome: Outcome) -> str:
    half = outcome.private_bytes[len(outcome.private_bytes) // 2 :]
    change = half[-1] - half[0]
    return f"{'-' if change < 0 else '+'}{size(abs(change))}"

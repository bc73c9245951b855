"""A mix of programs and a server, kept running for minutes beside plain twins."""

import time
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from apex_gpu.bench.catalog import Program
from apex_gpu.bench.contenders import BASELINE, NOISE, Contender, named_contender, rotated
from apex_gpu.bench.stepped import Contest, Schedule, started
from apex_gpu.bench.worker_group import Team, ask_together, dismiss
from apex_gpu.bench.workspace import Workspace
from apex_gpu.support.tables import table_lines
from apex_gpu.support.text import duration, size

SERVER = Program("server", "endurance", "two spawned workers, five graphs each", ".server:serving")
# Short turns, so that the machine's drift falls on every contender alike.
REQUESTS_PER_TURN = 100
SERVER_WARM_UP_TURNS = 5
ROUNDS = 12
# A longer run has more rounds, as a long turn would be taken for a hang.
LONGEST_ROUND_SECONDS = 25
SERVER_SHARE_OF_TIME = 0.55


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
    plan = Schedule(ROUNDS, turn / 2, min(turn, 0.3), rehearsal)
    server = Contest(SERVER, [contenders[0], named_contender(NOISE), *contenders[1:]], space, plan)
    mix = [Contest(program, contenders, space, plan) for program in programs]
    outcomes = {
        team: Outcome(contest.result.name, team.contender.name)
        for contest in (server, *mix)
        for team in contest.teams
    }
    with started([server, *mix]):
        steps = {contest: contest.warm_up(len(mix) * len(contenders)) or 0 for contest in mix}
        ask_together(server.teams, "run", steps=SERVER_WARM_UP_TURNS * REQUESTS_PER_TURN)
        ask_together(server.teams, "take_latencies")
        latencies = {team: array("d") for team in server.teams}
        start, rounds = time.monotonic(), 0
        while time.monotonic() < start + seconds and server.teams[0].is_working:
            _serve(server.teams, round_seconds * SERVER_SHARE_OF_TIME)
            for team, replies in ask_together(server.teams, "take_latencies"):
                latencies[team].extend(replies[0]["seconds"])
            for group in [mix] if rounds % 2 else [[contest] for contest in mix]:
                _run_at_once({team: steps[each] for each in group for team in each.teams})
            _check((server, *mix), outcomes)
            rounds += 1
        elapsed = time.monotonic() - start
        for team, taken in latencies.items():
            if taken and team.is_working:
                found = np.percentile(taken, [50, 99]).tolist()
                outcomes[team].latency_seconds = dict(zip(("p50", "p99"), found, strict=True))
        dismiss(list(outcomes))
    for team, outcome in outcomes.items():
        outcome.error = team.measurement.error
        for name in ("launches", "launches_deferred", "graph_launches"):
            setattr(outcome, name, (team.measurement.report or {}).get(name))
    return Endurance(elapsed, list(outcomes.values()))


def _serve(teams: Sequence[Team], seconds: float) -> None:
    deadline, turn = time.monotonic() + seconds, 0
    while time.monotonic() < deadline and teams[0].is_working:
        for team in rotated(teams, turn):
            team.ask("run", steps=REQUESTS_PER_TURN)
        turn += 1


def _run_at_once(steps: dict[Team, int]) -> None:
    for team, count in steps.items():
        team.send("run", steps=count)
    for team in steps:
        team.receive()


def _check(contests: Sequence[Contest], outcomes: dict[Team, Outcome]) -> None:
    digests = dict(ask_together(outcomes, "digest", weights=True))
    for contest in contests:
        expected = digests.get(contest.teams[0])
        for team in (team for team in contest.teams if expected and team in digests):
            outcome, found = outcomes[team], digests[team]
            outcome.steps = found[0]["steps"]
            outcome.checks += 1
            outcome.mismatches += found != expected or not found[0]["finite"]
            outcome.private_bytes.append(team.private_bytes())


def endurance_lines(result: Endurance) -> Iterator[str]:
    plain = {each.program: each for each in result.outcomes if each.contender == BASELINE}
    heading = ["", "steps", "launches", "deferred", "graphs", "same bits", "host memory, 2nd half"]
    rows = [
        [
            f"{each.program} ({each.contender})",
            *(
                "" if count is None else f"{count:,}"
                for count in (
                    each.steps,
                    each.launches,
                    each.launches_deferred,
                    each.graph_launches,
                )
            ),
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

"""What a set of runs shows, with its uncertainty."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from apex_gpu.analysis.gpus import NOT_BY_INSTANCE
from apex_gpu.job.compare.outputs import OutputVerdict, compare_outputs
from apex_gpu.job.compare.runner import RunResult
from apex_gpu.ring.unwatched import unwatched_lines
from apex_gpu.ring.vocabulary import cause_text
from apex_gpu.support.intervals import Interval, mean_interval

FORMAT_VERSION = 1
NO_DIFFERENCE = "no measurable difference"

Round = tuple[RunResult, RunResult]  # plain, APEX


@dataclass(frozen=True)
class Metric:
    plain: Interval
    apex: Interval
    ratio: Interval  # APEX over plain
    verdict: str  # "lower", "higher" or NO_DIFFERENCE
    plain_samples: list[float]
    apex_samples: list[float]


@dataclass(frozen=True)
class Comparison:
    """Users store this as JSON, so fields are only ever added."""

    simulated: bool
    rounds: int
    steps: int | None  # averaged in each run, with --steps
    metrics: dict[str, Metric | None]
    output: OutputVerdict
    launches: int  # in the runs under APEX together
    launches_deferred: int
    notes: list[str]
    calls_replayed: int = 0
    launches_replayed: int = 0
    format_version: int = FORMAT_VERSION


def compare_samples(plain: Sequence[float | None], apex: Sequence[float | None]) -> Metric | None:
    """Works on each round's ratio, so that slow drift in the machine cancels."""
    pairs = [(first, second) for first, second in zip(plain, apex, strict=True) if first and second]
    pairs = [pair for pair in pairs if min(pair) > 0]
    firsts, seconds = [first for first, _ in pairs], [second for _, second in pairs]
    logs = mean_interval([math.log(second / first) for first, second in pairs])
    before, after = mean_interval(firsts), mean_interval(seconds)
    if not (logs and before and after):
        return None
    ratio = Interval(math.exp(logs.mean), math.exp(logs.low), math.exp(logs.high))
    verdict = "lower" if ratio.high < 1 else "higher" if ratio.low > 1 else NO_DIFFERENCE
    return Metric(before, after, ratio, verdict, firsts, seconds)


def _why_nothing_is_replayed(processes: Sequence[dict[str, Any]]) -> Iterator[str]:
    busiest = max(processes, key=lambda process: process["launches"], default=None)
    graphs = busiest and busiest["features"].get("graphs")
    if graphs and graphs["reason"] not in ("active", "disabled"):
        yield f"graphs stepped aside: {cause_text(graphs['reason'], graphs['detail'])}."


def summarise(rounds: Sequence[Round], simulated: bool, energy_problem: str | None) -> Comparison:
    plain, apex = [first for first, _ in rounds], [second for _, second in rounds]
    reports = [result.report for result in apex]
    processes = [process for report in reports for process in report.get("processes", [])]
    used = {gpu for process in processes for gpu in process["gpus"]}
    used.update(gpu for report in reports for gpu in report.get("unlisted", {}).get("gpus", []))
    # An unwatched process may have used a GPU that no other did.
    unwatched: dict[str, int] = next(filter(None, (each.get("unwatched") for each in reports)), {})
    for result in (*plain, *apex):
        if used and not unwatched and used <= result.joules_by_gpu.keys():
            result.figures["gpu_joules"] = sum(result.joules_by_gpu[gpu] for gpu in used)

    notes: list[str] = []
    gpus = (gpu for report in reports for gpu in report.get("gpus", []))
    if any(gpu.get("mig_parent") for gpu in gpus):
        energy_problem = f"the job ran on a MIG instance, and {NOT_BY_INSTANCE}"
    if unwatched:
        notes += (f"{line}." for line in unwatched_lines(unwatched))
    elif not processes:
        notes.append("APEX saw no CUDA process, so it had nothing to speed up.")
    elif energy_problem:
        notes.append(f"GPU energy: {energy_problem}.")
    if any((report.get("energy") or {}).get("shared") for report in reports):
        notes.append("Other processes used the GPU, and the energy is the whole device's.")
    notes += _why_nothing_is_replayed(processes)
    steps = min((result.steps for result in (*plain, *apex) if result.steps), default=None)
    if steps:
        notes.append("The baseline ran under `apex run --observe`, which can cost a few percent.")
    stopped_early = any(result.was_stopped for result in (*plain, *apex))
    return Comparison(
        simulated=simulated,
        rounds=len(rounds),
        steps=steps,
        metrics={
            name: compare_samples([x.figures[name] for x in plain], [x.figures[name] for x in apex])
            for name in plain[0].figures
        },
        output=compare_outputs(
            [x.selection for x in plain], [x.selection for x in apex], stopped_early
        ),
        launches=sum(report.get("launches", 0) for report in reports),
        launches_deferred=sum(report.get("launches_deferred", 0) for report in reports),
        notes=notes,
        calls_replayed=sum(report.get("calls_replayed", 0) for report in reports),
        launches_replayed=sum(report.get("launches_replayed", 0) for report in reports),
    )

"""Scores each method against the best fixed setting, which only hindsight knows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

from apex_gpu.bench.governor.curves import Curve
from apex_gpu.bench.governor.rivals import SearchOnce, full_sweep, golden_section
from apex_gpu.bench.governor.simulated_job import Method, Outcome, SimulatedJob
from apex_gpu.services.governor.controller import Controller
from apex_gpu.services.governor.levels import spaced_levels
from apex_gpu.support.tables import table_lines
from apex_gpu.support.text import counted, printable

FORMAT_VERSION = 1
OVER_BUDGET = 0.005
METHODS: dict[str, Callable[[int, float], Method]] = {
    "governor": Controller,
    "full_sweep": partial(SearchOnce, full_sweep),
    "golden_section": partial(SearchOnce, golden_section),
}


@dataclass(frozen=True)
class Conditions:
    max_slowdown_percent: float
    minutes: float
    noise_percent: float
    seeds: int

    @property
    def budget(self) -> float:
        return self.max_slowdown_percent / 100


class Run(NamedTuple):
    curve: Curve
    outcome: Outcome


def replay(curves: Sequence[Curve], method: str, conditions: Conditions) -> Iterator[Run]:
    seconds, noise = 60 * conditions.minutes, conditions.noise_percent / 100
    for curve in curves:
        levels = [curve.points[setting] for setting in spaced_levels(curve.points)]
        for seed in range(conditions.seeds):
            # By its figures, so that neither a name nor the order of rows changes the noise.
            job = SimulatedJob(levels, seconds, noise, f"{seed} {levels}")
            yield Run(curve, job.run(METHODS[method](len(levels), conditions.budget)))


def score(runs: Sequence[Run], budget: float) -> dict[str, Any]:
    saving = fmean(run.outcome.saving for run in runs)
    best = fmean(run.curve.best_saving(budget) for run in runs)
    slowdowns = [run.outcome.slowdown for run in runs]
    return {
        "share_of_best": saving / best if best else None,
        "over_budget_ratio": fmean(each > budget + OVER_BUDGET for each in slowdowns),
        "runs": len(runs),
        "mean_saving": saving,
        "best_fixed_saving": best,
        "mean_slowdown": fmean(slowdowns),
        "worst_slowdown": max(slowdowns),
    }


def benchmark(curves: Sequence[Curve], conditions: Conditions) -> dict[str, Any]:
    runs = {method: list(replay(curves, method, conditions)) for method in METHODS}
    own, budget = runs.pop("governor"), conditions.budget
    return {
        "format_version": FORMAT_VERSION,
        "replay": True,
        **vars(conditions),
        "curves": len(curves),
        **score(own, budget),
        "baselines": {method: score(each, budget) for method, each in runs.items()},
        "by_gpu": {
            gpu: score([run for run in own if run.curve.gpu == gpu], budget)
            for gpu in sorted({curve.gpu for curve in curves})
        },
    }


def _row(name: str, scores: dict[str, Any]) -> list[str]:
    share = scores["share_of_best"]
    shares = ("over_budget_ratio", "mean_saving", "mean_slowdown", "worst_slowdown")
    cells = [f"{scores[key]:.1%}" for key in shares]
    return [printable(name), "-" if share is None else f"{share:.3f}", *cells]


def table(result: dict[str, Any]) -> Iterator[str]:
    yield (
        f"A replay of {counted(result['curves'], 'curve')}, not a run on hardware: "
        f"{result['minutes']:g} minutes, {result['noise_percent']:g}% noise, "
        f"a budget of {result['max_slowdown_percent']:g}%."
    )
    yield f"The best fixed setting saves {result['best_fixed_saving']:.1%} on average."
    yield from table_lines(
        ["", "share of best", "over budget", "saving", "slow-down", "worst"],
        [
            _row("governor", result),
            *(_row(f"  on {gpu}", each) for gpu, each in result["by_gpu"].items()),
            *(_row(name.replace("_", " "), each) for name, each in result["baselines"].items()),
        ],
    )

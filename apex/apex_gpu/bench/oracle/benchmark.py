"""The oracle against a plain cache and perfect foresight, on traces of real programs."""

import json
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from apex_gpu._reader import lib
from apex_gpu.bench.oracle.replay import DEVICE_BYTES, Score, replay
from apex_gpu.bench.oracle.rivals import foresight, plain_cache
from apex_gpu.bench.oracle.traces import HELD_OUT, TUNING, load_trace
from apex_gpu.bench.selection import select
from apex_gpu.job.outputs import ReportFile
from apex_gpu.services.oracle.costs import PRICE
from apex_gpu.services.oracle.model import SuffixModel
from apex_gpu.services.oracle.plan import Array
from apex_gpu.support.tables import table_lines
from apex_gpu.support.text import size

POOL_CAP = DEVICE_BYTES // 100 * lib.APEX_POOL_CAP_PERCENT
CAP_PRECISION = 0.002
GOAL = 0.5
FORMAT_VERSION = 1


class TimedModel(SuffixModel):
    seconds = 0.0

    def add(self, calls: Array) -> None:
        start = time.process_time()
        super().add(calls)
        self.seconds += time.process_time() - start

    def new_plan(self, now: float) -> Array | None:
        start = time.process_time()
        plan = super().new_plan(now)
        self.seconds += time.process_time() - start
        return plan


class Frontier:
    """A plain cache's scores at every cap, measured as they are needed."""

    def __init__(self, calls: Array) -> None:
        self._calls = calls
        self.scores: dict[int, Score] = {}

    def at(self, cap: int) -> Score:
        if cap not in self.scores:
            self.scores[cap] = plain_cache(self._calls, cap)
        return self.scores[cap]

    def misses_holding(self, mean_bytes: float) -> float:
        """Its fewest misses with those bytes held."""
        under, over = self._straddle(lambda score: score.mean_bytes > mean_bytes)
        between = np.interp(
            mean_bytes, [under.mean_bytes, over.mean_bytes], [under.misses, over.misses]
        )
        measured = (each.misses for each in self.scores.values() if each.mean_bytes <= mean_bytes)
        return min(float(between), *measured)

    def bytes_missing(self, misses: int) -> float | None:
        """The least it holds with that many misses; None if no cap gets it there."""
        under, over = self._straddle(lambda score: score.misses <= misses)
        if over.misses > misses:
            return None
        between = np.interp(
            misses, [over.misses, under.misses], [over.mean_bytes, under.mean_bytes]
        )
        measured = (each.mean_bytes for each in self.scores.values() if each.misses <= misses)
        return min(float(between), *measured)

    def _straddle(self, is_past: Callable[[Score], bool]) -> tuple[Score, Score]:
        """The scores of two close caps, on either side of a condition."""
        low, high = 0, DEVICE_BYTES
        while high - low > max(1, low * CAP_PRECISION):
            middle = max(low + 1, math.isqrt(max(1, low) * high))
            low, high = (low, middle) if is_past(self.at(middle)) else (middle, high)
        return self.at(low), self.at(high)


@dataclass(frozen=True)
class Comparison:
    trace: str
    held_out: bool
    allocations: int
    oracle: Score
    built_in: Score  # the pool with no plan
    plain: Score  # at the pool's cap
    foresight: Score
    plain_misses_at_same_bytes: float
    plain_bytes_at_same_misses: float | None
    cpu_share: float  # of one core, over the trace's time

    @property
    def miss_ratio(self) -> float:
        return _ratio(self.oracle.misses, self.plain_misses_at_same_bytes)

    @property
    def byte_ratio(self) -> float | None:
        theirs = self.plain_bytes_at_same_misses
        return None if theirs is None else _ratio(self.oracle.mean_bytes, theirs)

    @property
    def meets_goal(self) -> bool:
        return self.miss_ratio <= GOAL or (self.byte_ratio is not None and self.byte_ratio <= GOAL)


def _ratio(ours: float, theirs: float) -> float:
    return ours / theirs if theirs else math.inf if ours else 1.0


def compare(trace: str) -> Comparison:
    calls, model = load_trace(trace), TimedModel()
    oracle, frontier = replay(calls, model), Frontier(calls)
    return Comparison(
        trace=trace,
        held_out=trace in HELD_OUT,
        allocations=frontier.at(0).misses,
        oracle=oracle,
        built_in=replay(calls, None),
        plain=frontier.at(POOL_CAP),
        foresight=foresight(calls, PRICE),
        plain_misses_at_same_bytes=frontier.misses_holding(oracle.mean_bytes),
        plain_bytes_at_same_misses=frontier.bytes_missing(oracle.misses),
        cpu_share=model.seconds / float(np.ptp(calls["time"])),
    )


def report_comparisons(only: str, json_path: Path | None) -> Iterator[str]:
    names = select(only, [*HELD_OUT, *TUNING], "trace", lambda name: [name])
    file = ReportFile(json_path) if json_path else None
    results = [compare(name) for name in names]
    if file:
        saved = {"format_version": FORMAT_VERSION, "traces": results}
        file.write(json.dumps(saved, indent=2, default=vars) + "\n")
    return comparison_lines(results)


def comparison_lines(results: list[Comparison]) -> Iterator[str]:
    def name(result: Comparison) -> str:
        return result.trace + " (tuning)" * (not result.held_out)

    def policies(result: Comparison) -> list[Score]:
        return [result.plain, result.built_in, result.oracle, result.foresight]

    heading = ["plain cache", "no plan", "oracle", "foresight"]
    yield "Replays of recorded traces. Misses / mean bytes held:"
    yield from table_lines(
        ["trace", "allocations", *heading],
        [
            [name(each), f"{each.allocations:,}"]
            + [f"{score.misses:,} / {size(score.mean_bytes)}" for score in policies(each)]
            for each in results
        ],
    )
    yield "Milliseconds in real allocations and frees (estimates):"
    yield from table_lines(
        ["trace", *heading],
        [
            [name(each), *(f"{score.driver_seconds * 1e3:.1f}" for score in policies(each))]
            for each in results
        ],
    )
    yield "The oracle over a plain cache whose cap is set to match it (under 1 is better):"
    yield from table_lines(
        ["trace", "misses at same bytes", "bytes at same misses", "half or less", "CPU"],
        [
            [
                name(each),
                f"{each.miss_ratio:.2f}",
                "no cap does" if each.byte_ratio is None else f"{each.byte_ratio:.2f}",
                "yes" if each.meets_goal else "no",
                f"{each.cpu_share:.1%}",
            ]
            for each in results
        ],
    )

"""Chooses the level for the next window, for one unchanging workload.

Every window earns credit (the budget's share of its baseline time) and spends what it ran over.
A level slower than the budget is used only when the credit covers it, be it to explore or to save.
"""

from itertools import pairwise
from typing import NamedTuple

from apex_gpu.services.governor.account import Total
from apex_gpu.services.governor.estimates import Estimates
from apex_gpu.services.governor.windows import SETTLING_SHARE, Span

FIRST_BASELINES = 3
# Windows between baselines: while the baseline's error limits the spending, and afterwards.
EAGER_GAP, USUAL_GAP = 9, 80
# The baseline is taken to be this many standard errors faster than measured, less the tolerance.
CAUTION, TOLERANCE, LEAST_CAUTION = 2.6, 0.005, 0.3
# A level is judged by this many standard errors in its favour, so bad luck does not bury it.
OPTIMISM = 1.5
# The next level down is assumed to be this much worse than the last one.
WORSENING, LEAST_WORSENING = 2.0, 0.02
# The descent ends here. Before that, a level past the turn may cost this share of the budget.
TOO_SLOW, EXPLORATION_SHARE = 0.25, 0.1
REPAYMENT_WINDOWS = 20


class Point(NamedTuple):
    slowdown: float
    energy: float
    level: int


class Policy:
    def __init__(self, levels: int, budget: float, debt: float = 0.0) -> None:
        self.estimates = Estimates(levels)
        self._budget, self._debt = budget, debt
        self._steps = self._seconds = self._joules = 0.0
        self._since_baseline = 0

    @property
    def has_baseline(self) -> bool:
        return self.estimates.windows(0) >= FIRST_BASELINES

    @property
    def time(self) -> Total:
        return Total.of(self._seconds, self._steps, self.estimates.seconds)

    @property
    def energy(self) -> Total:
        return Total.of(self._joules, self._steps, self.estimates.joules)

    @property
    def debt(self) -> float:
        """Seconds over the budget, which the next workload inherits."""
        return max(0.0, self._debt + self._seconds - self.time.baseline * (1 + self._budget))

    def learn(self, level: int, span: Span) -> None:
        self.estimates.add(level, span)
        self._since_baseline = self._since_baseline + 1 if level else 0

    def charge(self, span: Span) -> None:
        self._steps += span.steps
        self._seconds += span.seconds
        self._joules += span.seconds * span.watts

    def charge_unmeasured(self, level: int, seconds: float) -> None:
        """For time in which the job paused or stumbled: it costs what that level usually does."""
        if level < self.estimates.tried:
            self.charge(self.estimates.expected(level, seconds))
        elif level:
            self._debt += seconds

    def choose(self, window_seconds: float) -> int:
        if not self.has_baseline:
            return 0
        window_seconds *= 1 + SETTLING_SHARE
        error = self.estimates.seconds.error(0)
        margin = max(CAUTION * error - TOLERANCE, LEAST_CAUTION * error)
        baseline = self._steps * self.estimates.seconds.means[0].value
        allowed = self._budget - margin
        credit = baseline * (1 + allowed) - self._seconds - self._debt

        def affords(slowdown: float) -> bool:
            return window_seconds * (slowdown - allowed) / (1 + slowdown) <= credit

        is_limited = CAUTION * error > TOLERANCE and credit < margin * baseline
        if self._since_baseline >= (EAGER_GAP if is_limited else USUAL_GAP):
            return 0
        guess = self._next_levels_slowdown(baseline * self._budget / window_seconds)
        if guess is not None and affords(guess):
            return self.estimates.tried
        # While a descent waits for credit, none is spent on levels slower than the budget.
        repayment = min(credit, 0) / (REPAYMENT_WINDOWS * window_seconds)
        fast, slow = self._best_pair(allowed + repayment)
        if guess is None and affords(self.estimates.slowdown(slow)):
            return slow
        return fast

    def _next_levels_slowdown(self, earned_windows: float) -> float | None:
        """A guess, or None if the next untried level is not worth a window."""
        estimates, last = self.estimates, self.estimates.tried - 1
        slowdown = estimates.slowdown(last)
        if estimates.tried == estimates.levels or slowdown > max(TOO_SLOW, self._budget):
            return None
        guess = WORSENING * max(slowdown, 0) + LEAST_WORSENING
        if slowdown <= self._budget or guess <= EXPLORATION_SHARE * earned_windows:
            return guess
        return None

    def _best_pair(self, slowdown: float) -> tuple[int, int]:
        """The levels whose mixture takes least energy at that mean slow-down."""
        hull = self._hull()
        for fast, slow in pairwise(hull):
            if slow.slowdown > slowdown:
                return fast.level, slow.level
        return hull[-1].level, hull[-1].level

    def _hull(self) -> list[Point]:
        """The lower convex hull, from the fastest level to the thriftiest."""
        seconds, joules = self.estimates.seconds, self.estimates.joules
        points = [
            Point(
                seconds.ratio(level) - 1 - OPTIMISM * seconds.error(level),
                joules.ratio(level) - OPTIMISM * joules.error(level),
                level,
            )
            for level in range(1, self.estimates.tried)
        ]
        hull: list[Point] = []
        for point in sorted([Point(0.0, 1.0, 0), *points]):
            if hull and point.energy >= hull[-1].energy:
                continue
            while len(hull) > 1 and _is_above(hull[-1], hull[-2], point):
                hull.pop()
            hull.append(point)
        return hull


def _is_above(point: Point, left: Point, right: Point) -> bool:
    rise, run = right.energy - left.energy, right.slowdown - left.slowdown
    return (point.energy - left.energy) * run >= rise * (point.slowdown - left.slowdown)

"""From readings to a level. It has no clock and no GPU, so a replay runs it as it runs live."""

from apex_gpu.services.governor.account import Total
from apex_gpu.services.governor.policy import Policy
from apex_gpu.services.governor.windows import WINDOW_SECONDS, Sample, Window, Windows
from apex_gpu.support.intervals import Interval

# One odd window is a checkpoint or a hiccup. This many in a row are a new workload.
OUTLIERS_IN_A_CHANGE = 3
# Beyond this, minutes of baseline would not place the slow-down within a point.
MOST_NOISE = 0.06
# Noisy steps get longer windows. At the longest, it holds still and now and then looks afresh.
FALSE_STARTS, LONGEST_WINDOW, WINDOWS_BEFORE_RETRY = 3, 8, 20


class Controller:
    def __init__(self, levels: int, budget: float, window_seconds: float = WINDOW_SECONDS) -> None:
        """`budget` is a share: 0.05 allows the job 5% more time."""
        self.level = self.restarts = 0
        self._levels, self._budget = levels, budget
        self._windows = Windows(window_seconds)
        self._policy = Policy(levels, budget)
        self._past_time = self._past_energy = Total()
        self._usual_window = window_seconds
        self._outliers = self._false_starts = 0
        self._has_changed_level = False

    @property
    def due(self) -> float:
        return self._windows.due

    @property
    def has_baseline(self) -> bool:
        return self._policy.has_baseline

    @property
    def is_too_noisy(self) -> bool:
        return (
            self._policy.estimates.seconds.noise > MOST_NOISE or self._false_starts >= FALSE_STARTS
        )

    @property
    def baseline_step(self) -> tuple[float, float]:
        """The seconds and joules of one step on level 0."""
        estimates = self._policy.estimates
        return estimates.seconds.means[0].value, estimates.joules.means[0].value

    @property
    def slowdown(self) -> Interval | None:
        return (self._past_time + self._policy.time).excess() if self._has_changed_level else None

    @property
    def saving(self) -> Interval | None:
        total = self._past_energy + self._policy.energy
        return total.excess(sign=-1) if self._has_changed_level else None

    @property
    def measured_seconds(self) -> float:
        return (self._past_time + self._policy.time).spent

    def observe(self, sample: Sample) -> None:
        window = self._windows.add(sample)
        if window is None:
            return
        if self._is_usable(window):
            self._outliers = 0
            self._policy.learn(self.level, window.settled)
            self._policy.charge(window.whole)
            self._has_changed_level |= self.level > 0
            if self.has_baseline:
                self._false_starts = 0
        else:
            self._outliers += 1
            self._policy.charge_unmeasured(self.level, max(0.0, window.whole.seconds))
        if self._outliers and not self.has_baseline:
            self._false_starts += 1
            self._start_again(sample.time, widen=self._false_starts >= FALSE_STARTS)
        elif self._outliers >= OUTLIERS_IN_A_CHANGE or self._policy.estimates.has_shifted:
            self._start_again(sample.time)
        elif self._policy.estimates.seconds.noise > MOST_NOISE:
            self._handle_noise(sample.time)
        elif not self._outliers:
            self._move(self._policy.choose(self._windows.seconds))

    def _move(self, level: int) -> None:
        if level != self.level:
            self.level = level
            self._windows.unsettle()

    def _handle_noise(self, now: float) -> None:
        has_waited = self._policy.estimates.windows(0) % WINDOWS_BEFORE_RETRY == 0
        if self._can_widen or has_waited:
            self._start_again(now, widen=True)
        else:
            self._move(0)

    @property
    def _can_widen(self) -> bool:
        return self._windows.seconds < LONGEST_WINDOW * self._usual_window

    def pause(self, now: float) -> None:
        """Goes back to level 0 until samples come again, and keeps what it has learnt."""
        self._policy.charge_unmeasured(self.level, self._windows.abandon(now))
        self.level = 0

    def restart(self, now: float, levels: int | None = None) -> None:
        """Goes back to level 0 and forgets the workload. Its totals and any debt are kept."""
        self._levels, self._false_starts = levels or self._levels, 0
        self._start_again(now)
        self._windows.seconds = self._usual_window

    def _start_again(self, now: float, widen: bool = False) -> None:
        self.pause(now)
        old, self._outliers = self._policy, 0
        if widen and self._can_widen:
            self._windows.seconds *= 2
            self._false_starts = 0
        self._past_time += old.time
        self._past_energy += old.energy
        self.restarts += old.has_baseline
        self._policy = Policy(self._levels, self._budget, old.debt)

    def _is_usable(self, window: Window) -> bool:
        is_possible = min(*window.settled, *window.whole) > 0
        return is_possible and not self._policy.estimates.is_outlier(self.level, window.settled)

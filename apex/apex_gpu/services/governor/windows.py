"""Cuts a stream of progress and energy readings into measurements."""

from typing import NamedTuple

WINDOW_SECONDS = 5.0
# After a change, the GPU needs time to reach its new clock, and queued work to drain.
SETTLING_SHARE = 0.2
FEWEST_STEPS = 4


class Sample(NamedTuple):
    time: float
    joules: float
    steps: int
    last_step_time: float


class Span(NamedTuple):
    """Whole steps, so that a step cut by a window's edge adds no error."""

    steps: float
    seconds: float
    watts: float

    @classmethod
    def between(cls, first: Sample, last: Sample) -> "Span":
        seconds = last.last_step_time - first.last_step_time
        watts = (last.joules - first.joules) / (last.time - first.time)
        return cls(last.steps - first.steps, seconds, watts)

    @property
    def step_seconds(self) -> float:
        return self.seconds / self.steps

    @property
    def step_joules(self) -> float:
        return self.step_seconds * self.watts


class Window(NamedTuple):
    settled: Span  # what the setting does
    whole: Span  # what it cost, settling included


class Windows:
    def __init__(self, seconds: float = WINDOW_SECONDS) -> None:
        self.seconds = seconds
        self._opened: Sample | None = None
        self._settled: Sample | None = None

    @property
    def due(self) -> float:
        """No sample before this time changes anything."""
        if self._settled:
            return self._settled.time + self.seconds
        return self._opened.time + SETTLING_SHARE * self.seconds if self._opened else 0.0

    def add(self, sample: Sample) -> Window | None:
        opened, settled = self._opened, self._settled
        if opened is None:
            self._opened = sample
        elif settled is None:
            if sample.last_step_time >= self.due:
                self._settled = sample
        elif sample.time >= self.due and sample.steps >= settled.steps + FEWEST_STEPS:
            self._opened = self._settled = sample
            return Window(Span.between(settled, sample), Span.between(opened, sample))
        return None

    def unsettle(self) -> None:
        """The setting has just changed."""
        self._settled = None

    def abandon(self, now: float) -> float:
        """Returns the seconds that no window will cover."""
        opened, self._opened, self._settled = self._opened, None, None
        return max(0.0, now - opened.time) if opened else 0.0

"""A job on a GPU that follows a curve. Work is in seconds at the top setting, power in its draw."""

import math
import random
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from apex_gpu.services.governor.windows import Sample

STEP_SECONDS = 0.25
# Noise that changed with every step would average out within one window.
NOISE_SECONDS = 5.0
COUNTER_SECONDS = 0.1
SWITCH_SECONDS = 0.5
POLL_SECONDS = 0.5


class Method(Protocol):
    level: int

    @property
    def due(self) -> float: ...

    def observe(self, sample: Sample) -> None: ...


class Outcome(NamedTuple):
    """The truth, against the same job with the same noise at the top setting."""

    slowdown: float
    saving: float


class SimulatedJob:
    def __init__(
        self, levels: Sequence[tuple[float, float]], seconds: float, noise: float, seed: str
    ) -> None:
        """`levels` holds ratios of time and energy, and may be replaced while the job runs."""
        self.levels, self.time = levels, 0.0
        self._length, self._noise = seconds, noise
        # Apart, so that every method meets the same noise.
        self._noise_source, self._poll_source = random.Random(seed), random.Random(f"{seed} poll")
        self._work = self._joules = self._top_seconds = self._top_joules = 0.0
        self._level = self._next_level = 0
        self._switch_time = math.inf
        self._noise_until, self._pace_noise, self._power_noise = 0.0, 1.0, 1.0
        self._pace = self._watts = 1.0

    @property
    def outcome(self) -> Outcome:
        return Outcome(self.time / self._top_seconds - 1, 1 - self._joules / self._top_joules)

    def run(self, method: Method, until: float = math.inf) -> Outcome:
        while self._work < self._length and self.time < until:
            wait = POLL_SECONDS * self._poll_source.uniform(0.1, 1)
            self._advance(max(method.due, self.time) + wait)
            method.observe(self._sample())
            if method.level != self._next_level:
                self._next_level, self._switch_time = method.level, self.time + SWITCH_SECONDS
        return self.outcome

    def _sample(self) -> Sample:
        steps, unfinished = divmod(self._work, STEP_SECONDS)
        counted = self._joules - self._watts * (self.time % COUNTER_SECONDS)
        return Sample(self.time, counted, int(steps), self.time - unfinished * self._pace)

    def _advance(self, until: float) -> None:
        while self.time < until and self._work < self._length:
            if self.time >= self._switch_time:
                self._level, self._switch_time = self._next_level, math.inf
            if self._work >= self._noise_until:
                self._noise_until = min(self._noise_until + NOISE_SECONDS, self._length)
                self._pace_noise = self._noise_source.lognormvariate(0, self._noise)
                self._power_noise = self._noise_source.lognormvariate(0, self._noise)
            self._work_until(min(until, self._switch_time))

    def _work_until(self, end: float) -> None:
        """Stops sooner where the noise changes."""
        time, energy = self.levels[self._level]
        self._pace, self._watts = time * self._pace_noise, energy / time * self._power_noise
        reached = min(self._work + (end - self.time) / self._pace, self._noise_until)
        work, self._work = reached - self._work, reached
        self.time = end if reached < self._noise_until else self.time + work * self._pace
        self._joules += work * self._pace * self._watts
        top_time, top_energy = self.levels[0]
        self._top_seconds += work * self._pace_noise * top_time
        self._top_joules += work * self._pace_noise * self._power_noise * top_energy

"""Whether replaying pays, and how much time the agent may still spend on it."""

import time
from typing import Any

from .errors import Watch

MIN_UNPAID_SECONDS = 15
UNPAID_SHARE = 0.05
EAGER_SAMPLES = 2
REPLAY_SAMPLES = 4
# Only the forward pass is timed, so it must leave room for the backward pass's copies.
MAX_RATIO = 0.9


class Budget:
    def __init__(self) -> None:
        self.start = time.perf_counter()
        self.spent = self.saved = 0.0

    def age(self) -> float:
        return time.perf_counter() - self.start

    def unpaid_limit(self) -> float:
        return max(MIN_UNPAID_SECONDS, UNPAID_SHARE * self.age())

    def seconds_left(self) -> float:
        return self.unpaid_limit() + self.saved - self.spent


class TimedCall(Watch):
    def __init__(self, device: Any, samples: list[Any]) -> None:
        self.device, self.samples = device, samples

    def start(self) -> None:
        self.stopwatch = self.device.stopwatch()

    def stop(self) -> None:
        self.stopwatch.stop()
        self.samples.append(self.stopwatch)


class Payoff:
    """Compares the fastest eager call with the fastest replay, as first calls are slow."""

    def __init__(self, device: Any, budget: Budget, always: bool) -> None:
        self.device, self.budget = device, budget
        self.eager: list[Any] = []
        self.replayed: list[Any] = []
        self.gain: float | None = 0.0 if always else None

    def needs_eager_time(self) -> bool:
        return self.gain is None and len(self.eager) < EAGER_SAMPLES

    def eager_watch(self) -> Watch:
        return TimedCall(self.device, self.eager) if self.needs_eager_time() else Watch()

    def start_replay(self) -> TimedCall | None:
        self.budget.saved += self.gain or 0
        if self.gain is not None or len(self.replayed) == REPLAY_SAMPLES:
            return None
        call = TimedCall(self.device, self.replayed)
        call.start()
        return call

    def may_pay(self) -> bool:
        if self.gain is None and len(self.replayed) == REPLAY_SAMPLES:
            if self.replayed[-1].seconds() is None:
                return True
            eager, replay = (min(x.seconds() for x in each) for each in (self.eager, self.replayed))
            self.gain = eager - replay
            self.eager, self.replayed = [], []
            return bool(replay < MAX_RATIO * eager)
        return True

"""GPU energy of turns that are only a few ticks of NVML's counter long."""

import time
from collections import defaultdict
from statistics import fmean

from apex_gpu.analysis.energy_counter import TICK_SECONDS, EnergyMeter, EnergyUnavailable


class TurnEnergy:
    """Reads the counter between turns only, as reading it could slow the contender.

    Each turn is charged the energy from the tick before it to the tick after it, less the idle
    GPU's draw over the part of that span in which the contender was not running.
    """

    def __init__(self, uuid: str | None) -> None:
        self.problem: str | None = None
        self._turns: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
        try:
            self._meter = EnergyMeter([uuid] if uuid else None)
            time.sleep(TICK_SECONDS)
            first = self._meter.next_tick()
            time.sleep(1.5 * TICK_SECONDS)
            self._last = self._meter.next_tick()
            self._idle_watts = (self._last.joules - first.joules) / (self._last.time - first.time)
        except EnergyUnavailable as error:
            self.problem = str(error)

    def end_turn(self, contender: str, busy_seconds: float) -> None:
        """Returns at the counter's next tick, where the next turn should start."""
        if self.problem:
            return
        try:
            before, self._last = self._last, self._meter.next_tick()
        except EnergyUnavailable as error:
            self.problem = str(error)
            return
        idle_seconds = self._last.time - before.time - busy_seconds
        joules = self._last.joules - before.joules - self._idle_watts * idle_seconds
        self._turns[contender].append((joules, busy_seconds))

    def joules_per_turn(self, contender: str) -> float | None:
        """None where the counter failed, or the turns were shorter than one tick."""
        turns = self._turns[contender]
        if self.problem or not turns or fmean(seconds for _, seconds in turns) < TICK_SECONDS:
            return None
        return fmean(joules for joules, _ in turns)

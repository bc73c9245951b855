"""Chooses what to turn on a job's GPUs, and to which settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from apex_gpu.services.governor.card import Card
from apex_gpu.services.governor.levels import spaced_levels

CLOCK, POWER = "clock", "power"
POWER_STEP_MILLIWATTS = 5000


@dataclass(frozen=True)
class Knob:
    kind: str
    settings: dict[str, list[int]]  # by UUID: MHz or milliwatts, from the setting as found

    @property
    def levels(self) -> int:
        return min(map(len, self.settings.values()))

    def shown(self, level: int) -> dict[str, float]:
        """In MHz or watts."""
        unit = 1000 if self.kind == POWER else 1
        return {uuid: values[level] / unit for uuid, values in self.settings.items()}


def clock_knob(cards: Sequence[Card], highest_seen: Mapping[str, float]) -> Knob | None:
    """None if an administrator may have locked a clock, as that could not be put back.

    A lock cannot be read. But a GPU that has been seen at its top clock has no ceiling.
    """
    settings = {}
    for card in cards:
        clocks = card.clocks()
        if not clocks or highest_seen.get(card.uuid, 0) < max(clocks) or card.shows_a_clock_lock():
            return None
        settings[card.uuid] = spaced_levels(clocks)
    return Knob(CLOCK, settings)


def power_knob(cards: Sequence[Card]) -> Knob:
    settings = {}
    for card in cards:
        found = card.limit_milliwatts()
        lower = range(card.least_limit_milliwatts(), found, POWER_STEP_MILLIWATTS)
        settings[card.uuid] = spaced_levels([found, *lower])
    return Knob(POWER, settings)

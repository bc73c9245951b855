"""What users can ask of the governor. Commands import this, so it stays light."""

import os
from dataclasses import dataclass
from typing import Any

import click

from apex_gpu.errors import ApexError
from apex_gpu.services.governor.windows import WINDOW_SECONDS
from apex_gpu.support.option_types import Percent, Seconds

KNOBS = ("auto", "clock", "power")
LONGEST_STEP_SECONDS, LEAST_WATCHDOG_SECONDS = 0.5, 5.0


# A lower budget could not be measured, and 0.05 is far likelier to mean 5%.
BUDGET = Percent(0.5, 50)


@dataclass(frozen=True)
class GovernorOptions:
    budget: float  # a share
    dry_run: bool
    window_seconds: float = WINDOW_SECONDS
    knob: str = KNOBS[0]

    @property
    def step_seconds(self) -> float:
        """How often the governor looks."""
        return min(LONGEST_STEP_SECONDS, self.window_seconds / 5)

    @property
    def timeout(self) -> float:
        """How long it may be silent before its watchdog restores the GPUs."""
        return max(LEAST_WATCHDOG_SECONDS, 6 * self.window_seconds)

    @classmethod
    def read(cls, percent: float, dry_run: bool) -> "GovernorOptions":
        window = _variable("APEX_GOVERN_WINDOW", Seconds(600), cls.window_seconds)
        knob = _variable("APEX_GOVERN_KNOB", click.Choice(KNOBS), cls.knob)
        return cls(percent / 100, dry_run, window, knob)


def _variable(name: str, kind: Any, default: Any) -> Any:
    try:
        return kind.convert(os.environ.get(name) or default, None, None)
    except click.BadParameter as error:
        raise ApexError(f"{name}: {error.message}") from None

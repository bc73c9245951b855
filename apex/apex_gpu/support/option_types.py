"""Types of command-line options that several commands take."""

import math
from typing import Any

import click


class Seconds(click.FloatRange):
    """A positive time. FloatRange alone lets `nan` through."""

    name = "seconds"

    def __init__(self, longest: float) -> None:
        super().__init__(0, longest, min_open=True)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        seconds = super().convert(value, param, ctx)
        if math.isnan(seconds):
            self.fail(f"{value} is not a number of seconds.", param, ctx)
        return seconds

"""Types of command-line options."""

import math
from typing import Any

import click


class _Amount(click.FloatRange):
    """FloatRange alone lets `nan` through."""

    noun = suffix = ""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        text: Any = str(value).removesuffix(self.suffix)
        if math.isnan(number := super().convert(text, param, ctx)):
            self.fail(f"{value} is not {self.noun}.", param, ctx)
        return number


class Seconds(_Amount):
    name, noun = "seconds", "a number of seconds"

    def __init__(self, longest: float) -> None:
        super().__init__(0, longest, min_open=True)


class Percent(_Amount):
    name, noun, suffix = "percent", "a percentage", "%"

"""Lines for the user: a command's output, and problems."""

from collections.abc import Iterable
from contextlib import suppress

import click

from apex_gpu.support.text import printable


def say(message: str) -> None:
    """Writes one line to stderr, marked as APEX's so that it stands out in a job's log."""
    # A full log must not stop the job.
    with suppress(OSError):
        click.echo(f"apex: {printable(message)}", err=True)


def show(lines: Iterable[str]) -> None:
    """Writes a command's own output to stdout, each line as it comes."""
    for line in lines:
        click.echo(printable(line))


class ApexError(click.ClickException):
    """Bad input or a missing requirement: the command ends with one line and no traceback."""

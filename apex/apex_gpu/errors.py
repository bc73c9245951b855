"""Problems that users see as one line."""

from contextlib import suppress

import click

from apex_gpu.support.text import printable


def say(message: str) -> None:
    """Writes one line to stderr, marked as APEX's so that it stands out in a job's log."""
    # A full log must not stop the job.
    with suppress(OSError):
        click.echo(f"apex: {printable(message)}", err=True)


class ApexError(click.ClickException):
    """Bad input or a missing requirement: the command ends with one line and no traceback."""

import os

import click

COLOURS = {"ok": "green", "note": "yellow", "FAIL": "red"}


@click.command()
def command() -> int:
    """Check what works on this machine, and why not.

    Exits with 1 if a check fails.
    """
    from apex_gpu.job.doctor import examine
    from apex_gpu.support.text import printable

    failed = False
    for status, subject, text in examine(os.environ):
        mark = click.style(f"{status:<4}", fg=COLOURS[status])
        line = f"{mark}  {subject:<14}{printable(text)}"
        click.echo(line, color=False if os.environ.get("NO_COLOR") else None)
        failed |= status == "FAIL"
    return int(failed)

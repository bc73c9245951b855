import sys
from pathlib import Path
from typing import Any

import click

from apex_gpu.cli.options import cmd_argument, job_options, path_option


@click.group(invoke_without_command=True)
@click.pass_context
def command(context: click.Context) -> None:
    """Run Jupyter notebooks under APEX."""
    if context.invoked_subcommand is None:
        click.echo(context.get_help())


@command.command()
@path_option(
    "--python",
    default=sys.executable,
    metavar="PATH",
    help="The Python that has ipykernel, if not APEX's own.",
)
@click.option("--name", default="apex", show_default=True, help="The kernel's id.")
@click.option("--display-name", help="Its name in Jupyter's menus.")
@click.option(
    "--prefix",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Install into this environment, not for your user.",
)
@job_options
def install(
    python: str, name: str, display_name: str | None, prefix: Path | None, **settings: Any
) -> None:
    """Register a Jupyter kernel that runs under APEX.

    In a cell, `import apex_gpu; apex_gpu.summary()` shows the figures so far.
    """
    from apex_gpu.job.environment import JobSettings
    from apex_gpu.job.notebook import kernel
    from apex_gpu.support.text import printable

    display_name = display_name or f"Python ({'APEX' if name == 'apex' else f'APEX, {name}'})"
    folder = kernel.install(python, name, display_name, prefix, JobSettings(**settings))
    click.echo(printable(f'Installed {folder}. In Jupyter, choose the kernel "{display_name}".'))


# Installed kernels hold this command line, so every later release must accept it.
@command.command(context_settings={"allow_interspersed_args": False})
@job_options
@cmd_argument
def start(cmd: tuple[str, ...], **settings: Any) -> None:
    """Become CMD, with the shim preloaded. Jupyter runs this."""
    from apex_gpu.job.environment import JobSettings
    from apex_gpu.job.notebook import kernel

    if not cmd:
        raise click.UsageError("no kernel to start; you may want `apex kernel install`")
    kernel.start(cmd, JobSettings(**settings))

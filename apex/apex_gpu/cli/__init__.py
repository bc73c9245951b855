"""The `apex` command. Each module in `commands/` is a subcommand, imported only when needed."""

import importlib
import io
import os
import sys
from contextlib import suppress

import click

from apex_gpu.cli import commands
from apex_gpu.cli.examples import add_examples
from apex_gpu.errors import say
from apex_gpu.job.startup import hide_from_children

INTERRUPTED = 130


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        files = (os.path.splitext(name) for name in os.listdir(commands.__path__[0]))
        return sorted(stem for stem, suffix in files if suffix == ".py" and stem[0] != "_")

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{commands.__name__}.{cmd_name}").command
        command.name = cmd_name
        add_examples(command, f"apex {cmd_name}")
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in (names := self.list_commands(ctx)) and not ctx.resilient_parsing:
            raise click.UsageError(f"no command '{args[0]}'; {_advice(args, names)}")
        return super().resolve_command(ctx, args)


def _advice(words: list[str], commands: list[str]) -> str:
    import difflib
    import shlex
    import shutil

    if close := difflib.get_close_matches(words[0], [*commands, "dashboard"], 1):
        return f"did you mean `apex{'-' if close == ['dashboard'] else ' '}{close[0]}`?"
    if words[0].endswith(".py"):
        return f"did you mean `apex run -- python {shlex.join(words)}`?"
    if shutil.which(words[0]):
        return f"did you mean `apex run -- {shlex.join(words)}`?"
    return "`apex --help` lists them"


@click.group(cls=LazyGroup, invoke_without_command=True)
@click.version_option(package_name="apex-gpu", message="apex %(version)s")
@click.pass_context
def apex(context: click.Context) -> None:
    """Runs an unmodified CUDA program faster, with the same results."""
    if context.invoked_subcommand is None:
        click.echo(context.get_help())


def invoke(command: click.Command, name: str) -> None:
    """Runs a command as the whole program, with each kind of bad input reduced to one line."""
    add_examples(command, name)
    # numpy's BLAS would start a spinning thread on every core. Jobs get the original environment.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every locale has µ.
    try:
        status = command.main(
            prog_name=name, standalone_mode=False, help_option_names=["-h", "--help"]
        )
    except click.ClickException as error:
        say(" ".join(map(str.strip, error.format_message().splitlines())))
        status = error.exit_code
    except click.Abort:
        status = INTERRUPTED
    except OSError as error:
        say(f"{error.filename}: " * bool(error.filename) + (error.strerror or str(error)))
        status = 1
    sys.exit(status)


def main() -> None:
    hide_from_children()
    # For `killall apex`, and so that `killall python` does not reach a job twice.
    with suppress(OSError), open("/proc/self/comm", "wb", buffering=0) as name:
        name.write(b"apex")
    invoke(apex, "apex")

"""Options that several commands share, and what the shell offers for their values."""

import os
from contextlib import suppress

import click
from click.shell_completion import CompletionItem


def files(context: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
    return [CompletionItem(typed, type="file")]


def features(context: click.Context, option: click.Parameter, typed: str) -> list[str]:
    from apex_gpu.ring.vocabulary import FEATURES

    earlier, comma, last = typed.rpartition(",")
    names = (*FEATURES, "all") if option.name == "disable" else FEATURES
    return [earlier + comma + name for name in names if name.startswith(last)]


def command_words(context: click.Context, cmd: click.Parameter, typed: str) -> list[CompletionItem]:
    """A program on the PATH, and then files."""
    if context.params.get("cmd") or os.sep in typed:
        return files(context, cmd, typed)
    names: set[str] = set()
    for folder in os.get_exec_path():
        with suppress(OSError):
            names.update(name for name in os.listdir(folder) if name.startswith(typed))
    return [CompletionItem(name) for name in sorted(names) if name.isprintable()]


observe_option = click.option("--observe", is_flag=True, help="Watch, and change nothing.")
disable_option = click.option(
    "--disable",
    metavar="LIST",
    multiple=True,
    shell_complete=features,
    help="Features to turn off, or `all`.",
)
enable_option = click.option(
    "--enable", metavar="LIST", multiple=True, shell_complete=features, help="Features to turn on."
)
simulate_option = click.option(
    "--simulate", is_flag=True, help="Use the simulated GPU (driver-API programs only)."
)
cmd_argument = click.argument(
    "cmd",
    nargs=-1,
    type=click.UNPROCESSED,
    metavar="-- CMD [ARGS]...",
    shell_complete=command_words,
)

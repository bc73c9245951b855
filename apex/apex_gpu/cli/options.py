"""Options that several commands share, and what the shell offers for their values."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from typing import Any

import click
from click.shell_completion import CompletionItem

Decorator = Callable[[Any], Any]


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


def path_option(*names: str, metavar: str = "FILE", **settings: Any) -> Decorator:
    return click.option(*names, metavar=metavar, shell_complete=files, **settings)


def combined(*options: Decorator) -> Decorator:
    return lambda function: reduce(lambda done, option: option(done), reversed(options), function)


def _features_option(name: str, help: str) -> Decorator:
    return click.option(name, metavar="LIST", multiple=True, shell_complete=features, help=help)


feature_options = combined(
    _features_option("--disable", "Features to turn off, or `all`."),
    _features_option("--enable", "Features to turn on."),
)
# The fields of JobSettings.
job_options = combined(
    click.option("--observe", is_flag=True, help="Watch, and change nothing."),
    feature_options,
    click.option(
        "--simulate", is_flag=True, help="Use the simulated GPU (driver-API programs only)."
    ),
)
all_users_option = click.option(
    "--all-users", is_flag=True, help="Include other users' processes (needs root)."
)
cmd_argument = click.argument(
    "cmd",
    nargs=-1,
    type=click.UNPROCESSED,
    metavar="-- CMD [ARGS]...",
    shell_complete=command_words,
)

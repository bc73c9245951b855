"""Parses the `apex` command lines in a piece of shell, without running them."""

import re
import shlex

import click

from apex_gpu import cli
from apex_gpu.bench.catalog import select_programs
from apex_gpu.bench.contenders import select_contenders
from apex_gpu.cli.dashboard import command as dashboard
from apex_gpu.job.features import choose_features

LINE = re.compile(r"""(?<![\w/.'-])apex(?:-dashboard)?(?= |$)(?:'[^']*'|[^)|&;#>'])*""")
# What stands for a value in a synopsis, and one that would do.
PLACEHOLDERS = {"N": "5", "PID": "5", "PERCENT": "5", "SECONDS": "5", "SHELL": "bash", "LIST": ""}


def walk(path, command):
    yield path, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from walk(f"{path} {name}", command.get_command(context, name))


COMMANDS = dict([*walk("apex", cli.apex), *walk("apex-dashboard", dashboard)])


def check_command_lines(text, may_be_partial=False):
    """Returns how many there are. Prose may name a command or an option without its argument."""
    lines = [each.strip() for each in LINE.findall(text)]
    for line in lines:
        try:
            _check(line)
        except click.ClickException as error:
            is_partial = isinstance(error, click.MissingParameter | click.BadOptionUsage)
            assert may_be_partial and is_partial, f"{line}: {error.format_message()}"
    return len(lines)


def _check(line):
    name = max((each for each in COMMANDS if f"{line} ".startswith(f"{each} ")), key=len)
    words = shlex.split(re.sub(r"\[options]|[][]", "", line.removeprefix(name)))
    arguments = [
        PLACEHOLDERS.get(each, each) for each in words if each not in ("--help", "--version")
    ]
    if isinstance(COMMANDS[name], click.Group) and arguments and arguments[0][0] != "-":
        raise click.UsageError("no such command")
    values = COMMANDS[name].make_context(name, arguments).params
    choose_features({}, values.get("enable", ()), values.get("disable", ()))
    if values.get("contenders"):
        select_contenders(values["contenders"], values.get("variants", ()))
        if values.get("only"):
            select_programs(values["only"])

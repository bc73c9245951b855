"""Finds the job's program, and turns this process into it."""

import errno
import faulthandler
import os
import shlex
import signal
from collections.abc import Mapping, Sequence
from typing import NoReturn

from apex_gpu.errors import ApexError


class NotExecutable(ApexError):
    exit_code = 126


class NotFound(ApexError):
    exit_code = 127


def check_command(program: str, env: Mapping[str, str]) -> None:
    # Importing shutil, for `which`, would hold every job up by 2 ms.
    folders = [""] if os.sep in program else os.get_exec_path(env)
    paths = (os.path.join(folder, program) for folder in folders)
    if any(os.path.isfile(path) and os.access(path, os.X_OK) for path in paths):
        return
    if os.sep in program and os.path.exists(program):
        raise NotExecutable(f"{program}: not an executable file{_hint(program)}")
    raise NotFound(f"{program}: command not found{_hint(program)}")


def _hint(program: str) -> str:
    if not os.path.isfile(program):
        return "; leave out the quotes" if " " in program else ""
    if program.endswith(".py"):
        return f"; try `python {shlex.quote(program)}`"
    return "" if os.sep in program else f"; try `{shlex.quote(f'./{program}')}`"


def cannot_start(program: str, error_number: int | None) -> ApexError:
    kind = NotFound if error_number == errno.ENOENT else NotExecutable
    return kind(f"{program}: cannot start: {os.strerror(error_number or errno.EINVAL)}")


def restore_dispositions(original: Mapping[int, signal.Handlers]) -> None:
    """Undoes what Python did to signals, just before an exec."""
    faulthandler.disable()
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    for number, action in original.items():
        signal.signal(number, action)


def execute(command: Sequence[str], env: Mapping[str, str]) -> NoReturn:
    """Raises OSError."""
    try:
        os.execvpe(command[0], list(command), env)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    # A script with no #! line, which every shell runs.
    os.execve("/bin/sh", ["/bin/sh", "-c", 'exec "$@"', "sh", *command], env)

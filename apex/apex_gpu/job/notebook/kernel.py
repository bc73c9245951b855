"""Installs and starts a Jupyter kernel that has the shim preloaded.

The kernel replaces its launcher, rather than running under `apex run`. So it is Jupyter's own
child, and ends when Jupyter dies; and no control plane polls beside a notebook left open for days.
"""

import json
import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from apex_gpu.errors import ApexError
from apex_gpu.job.environment import JobSettings
from apex_gpu.job.program import cannot_start, check_command, execute, restore_dispositions
from apex_gpu.job.startup import original_dispositions
from apex_gpu.own_python import apex_command

# Jupyter's own rule lets ".." through.
NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,63}")


def install(
    python: str, name: str, display_name: str, prefix: Path | None, settings: JobSettings
) -> str:
    """Returns the kernel's folder."""
    if not NAME.fullmatch(name):
        raise ApexError("--name takes up to 64 lower-case letters and digits, with . _ - inside")
    # Refused now, a bad setting is one line; later, it is a kernel that keeps dying.
    settings.environment()
    check_command(python, os.environ)
    request = {
        "name": name,
        "display_name": display_name,
        "prefix": prefix and str(prefix.absolute()),
        "launcher": apex_command("kernel", "start", *settings.as_options(), "--"),
    }
    done = subprocess.run(
        [python, Path(__file__).with_name("register.py"), json.dumps(request)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode or not done.stdout.strip():
        complaint = done.stderr.strip() or f"{python} registered no kernel; is it a Python?"
        raise ApexError(complaint.splitlines()[-1])
    return done.stdout.strip().splitlines()[-1]


def start(command: Sequence[str], settings: JobSettings) -> NoReturn:
    env = settings.environment()
    check_command(command[0], env)
    restore_dispositions(original_dispositions())
    try:
        execute(command, env)
    except OSError as error:
        raise cannot_start(command[0], error.errno) from error

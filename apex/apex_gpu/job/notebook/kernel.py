"""Installs and starts a Jupyter kernel that has the shim preloaded.

The kernel replaces its launcher, rather than running under `apex run`. So it is Jupyter's own
child, and ends when Jupyter dies; and no control plane polls beside a notebook left open for days.
"""

import json
import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from apex_gpu.errors import ApexError
from apex_gpu.job.environment import job_environment, with_simulator
from apex_gpu.job.features import choose_features
from apex_gpu.job.program import cannot_start, check_command, execute, restore_dispositions
from apex_gpu.job.startup import original_dispositions, original_environment
from apex_gpu.own_python import apex_command

# Jupyter's own rule lets ".." through.
NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,63}")


@dataclass(frozen=True)
class Settings:
    observe: bool
    disable: Sequence[str]
    enable: Sequence[str]
    simulate: bool

    def environment(self) -> dict[str, str]:
        base = original_environment()
        features = choose_features(base, self.enable, self.disable)
        # Jupyter may itself be under `apex run`, which then follows its kernels.
        env = job_environment(base, base.get("APEX_RUN", ""), features, self.observe)
        if not env["APEX_RUN"]:
            del env["APEX_RUN"]
        return with_simulator(env) if self.simulate else env

    def options(self) -> list[str]:
        return [
            *["--observe"] * self.observe,
            *(f"--disable={each}" for each in self.disable),
            *(f"--enable={each}" for each in self.enable),
            *["--simulate"] * self.simulate,
        ]


def install(
    python: str, name: str, display_name: str, prefix: Path | None, settings: Settings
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
        "launcher": apex_command("kernel", "start", *settings.options(), "--"),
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


def start(command: Sequence[str], settings: Settings) -> NoReturn:
    env = settings.environment()
    check_command(command[0], env)
    restore_dispositions(original_dispositions())
    try:
        execute(command, env)
    except OSError as error:
        raise cannot_start(command[0], error.errno) from error

import os
import signal
import subprocess
from contextlib import suppress

import pytest

from apex_gpu.paths import SHIM
from views.harness import PROGRAM, announced_url


@pytest.fixture
def start(sim_env, tmp_path):
    """Starts a command in the background, on the simulator, and ends it with the test."""
    started = []

    def run(*command, env=None, stderr=subprocess.PIPE):
        child = subprocess.Popen(
            command,
            env=sim_env | (env or {}),
            cwd=tmp_path,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
            start_new_session=True,
        )
        started.append(child)
        return child

    yield run
    for child in started:
        with child, suppress(ProcessLookupError):
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)


@pytest.fixture
def start_job(start):
    """Starts program.py with the shim alone."""

    def run(*arguments, inside=(), **env):
        return start(*inside, "env", f"LD_PRELOAD={SHIM}", *PROGRAM, *arguments, env=env)

    return run


@pytest.fixture
def serve(start, apex_command):
    def run(*options, **env):
        server = start(*apex_command, "serve", "--port", "0", *options, env=env)
        server.url = announced_url(server)
        return server

    return run

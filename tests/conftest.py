import os
import subprocess
import sys
import sysconfig

import pytest

from apex_gpu.job.loader import SPECIAL
from apex_gpu.paths import SIMULATOR
from apex_gpu.ring.folder import create_own_folder


def pytest_configure():
    # pytest-xdist's workers get a terminal size, which the programs under test would obey.
    os.environ.pop("COLUMNS", None)
    os.environ.pop("LINES", None)
    if SPECIAL.search(str(SIMULATOR)):
        raise pytest.UsageError("the tests preload APEX by its path: move it to one with no space")


@pytest.fixture
def sim_env(tmp_path_factory):
    """An environment in which programs load the simulated driver and keep to their own folder."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("APEX_")}
    search_path = [str(SIMULATOR), env.get("LD_LIBRARY_PATH")]
    env["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, search_path))
    env["APEX_DIR"] = str(tmp_path_factory.mktemp("runtime"))
    return env


@pytest.fixture
def apex_command():
    return [sys.executable, "-m", "apex_gpu"]


@pytest.fixture
def apex_script():
    """The installed `apex`, which starts Python through a shell."""
    return os.path.join(sysconfig.get_path("scripts"), "apex")


@pytest.fixture
def folder(sim_env, monkeypatch):
    """A private runtime folder, for this process and for `sim_env` alike."""
    monkeypatch.setenv("APEX_DIR", sim_env["APEX_DIR"])
    monkeypatch.delenv("APEX_RUN", raising=False)
    return create_own_folder()


@pytest.fixture
def apex(apex_command, sim_env, tmp_path):
    """Runs `apex ARGUMENTS` to its end in `tmp_path`; `env` adds to the simulator's environment."""

    def run(*arguments, env=None, **options):
        done = subprocess.run(
            [*apex_command, *map(os.fspath, arguments)],
            env={**sim_env, **(env or {})},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
            **options,
        )
        assert "Traceback" not in done.stderr and "control plane failed" not in done.stderr
        return done

    return run

import os
import sys

import pytest

from apex_gpu.paths import SIMULATOR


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

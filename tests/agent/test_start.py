"""Loads the agent as the shim does, in a Python that cannot import APEX."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import apex_gpu

AGENT = Path(apex_gpu.__file__).with_name("agent")
PROGRAM = """
import ctypes, sys, types
from unittest import mock

library = mock.MagicMock()
library.apex_graphs_state().contents = types.SimpleNamespace(launches=7, wake_at=None)
ctypes.PyDLL = lambda path: library
torch = sys.modules["torch"] = mock.Mock(__version__=sys.argv[2], __spec__=None)
torch.cuda.is_initialized.return_value = sys.argv[3] == "ready"
with open(sys.argv[1] + "/boot.py") as file:
    exec(file.read(), {"AGENT": sys.argv[1], "SHIM": "libapex.so"})
print(library.apex_graphs_state().contents.wake_at, library.apex_graphs_step_aside.call_args)
assert "apex_gpu" not in sys.modules
"""


@pytest.mark.parametrize(
    ("version", "state", "expected"),
    [
        ("2.11.0+cu130", "starting", "7 None"),
        ("2.4.1", "ready", "None call(b'PyTorch 2.4.1 is not supported')"),
        ("2.13.0", "ready", "None call(b\"ModuleNotFoundError: No module named 'torch."),
    ],
)
def test_it_waits_for_pytorch_and_says_why_it_cannot_start(version, state, expected):
    command = [sys.executable, "-I", "-S", "-c", PROGRAM, AGENT, version, state]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.stderr, done.stdout[: len(expected)]) == ("", expected)


def test_an_installation_that_has_gone_raises_nothing_in_the_job(tmp_path):
    shutil.copy(AGENT / "boot.py", tmp_path)
    command = [sys.executable, "-I", "-S", "-c", PROGRAM, tmp_path, "2.13.0", "ready"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.stderr, done.stdout) == ("", "None None\n")

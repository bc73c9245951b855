"""A driver is loaded once and for good, so each test's body runs in a process of its own."""

import inspect
import subprocess
import sys
from pathlib import Path

CHILD = """
import ctypes, importlib, sys
for library in "libcuda.so.1", "libnvidia-ml.so.1":
    assert ctypes.CDLL(library).apexSimulator()
getattr(importlib.import_module(sys.argv[1]), sys.argv[2]).body()
"""


def simulated(**settings):
    """`seed=1` sets APEX_SIM_SEED. Names in capitals are set as they are."""
    variables = {
        name if name.isupper() else f"APEX_SIM_{name.upper()}": str(value)
        for name, value in settings.items()
    }

    def decorate(body):
        module = f"sim.{Path(inspect.getfile(body)).stem}"

        def test(sim_env):
            done = subprocess.run(
                [sys.executable, "-c", CHILD, module, body.__name__],
                cwd=Path(__file__).parents[1],
                env=sim_env | variables,
                capture_output=True,
                text=True,
                timeout=120,
            )
            assert done.returncode == 0, done.stderr

        test.body = body
        return test

    return decorate

"""The shim runs this file on the job's main thread, each time that it wakes the agent."""

import contextlib
import importlib
import importlib.util
import sys

# The job may import an apex_gpu of its own, of another version.
PACKAGE = "_apex_agent"


def wake(folder: str, shim_path: str) -> None:
    if PACKAGE not in sys.modules:
        spec = importlib.util.spec_from_file_location(PACKAGE, f"{folder}/__init__.py")
        assert spec
        sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    importlib.import_module(f"{PACKAGE}.start").wake(shim_path)


if "SHIM" in globals():
    # The installation may have gone since the job began. The report then says "not_replayed".
    with contextlib.suppress(ImportError, RecursionError):
        wake(globals()["AGENT"], globals()["SHIM"])

"""Runs NVIDIA's command-line tools, from their wheels or else from PATH."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from apex_gpu.services.scheduler.access.result import Unresolved

TIMEOUT_SECONDS = 120
INSTALL_HINT = "install APEX with its `reorder` extra"


def find_tool(name: str) -> str | None:
    wheels = (str(Path(entry, "nvidia", "cu13", "bin")) for entry in sys.path if entry)
    return shutil.which(name, path=os.pathsep.join(wheels)) or shutil.which(name)


def run_tool(name: str, *arguments: str | Path) -> str:
    tool = find_tool(name)
    if not tool:
        raise Unresolved(f"{name} is not installed ({INSTALL_HINT})")
    try:
        return subprocess.run(
            [tool, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=TIMEOUT_SECONDS,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError) as error:
        raise Unresolved(f"{name} could not read its code") from error

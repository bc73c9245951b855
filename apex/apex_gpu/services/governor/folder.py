"""Where journals, locks and statuses are kept: apart from users' runtime folders."""

import errno
import json
import os
import stat
from pathlib import Path
from typing import Any

from apex_gpu.ring.folder import own_folder

# Emptied by a reboot, which also resets the GPUs. No variable moves it: every governor must agree.
SYSTEM_FOLDER = Path("/run/apex-gpu")


def state_folder(simulated: bool) -> Path:
    if simulated:
        return own_folder().parent / f"apex-simulator-{os.geteuid()}.governor"
    return SYSTEM_FOLDER


def create_state_folder(simulated: bool) -> Path:
    """Raises OSError unless this user, and no other, can write there."""
    folder = state_folder(simulated)
    folder.mkdir(mode=0o755, exist_ok=True)
    status = folder.lstat()
    is_private = status.st_uid == os.geteuid() and not status.st_mode & 0o022
    if not stat.S_ISDIR(status.st_mode) or not is_private:
        raise OSError(errno.EPERM, "it is not this user's own folder", str(folder))
    folder.chmod(0o755)
    return folder


def write_json(path: Path, content: Any) -> None:
    """Whole or not at all, whenever the writer is killed."""
    partial = path.with_name(f"{path.name}.new")
    partial.write_text(json.dumps(content, default=vars), encoding="utf-8")
    partial.chmod(0o644)
    partial.replace(path)

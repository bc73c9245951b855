"""The runtime folder, where each CUDA process under APEX keeps one segment file."""

import fcntl
import os
import re
from contextlib import suppress
from pathlib import Path

from apex_gpu._reader import ffi, lib

# The ring holds 160 ms of a program that launches 200,000 kernels a second.
POLL_SECONDS = 0.04
MOST_PROCESSES = 4096  # that one reader follows at once
PATH_MAX = 4096
RUN_ID = re.compile(r"[A-Za-z0-9]{8,24}")


def own_folder() -> Path:
    path = ffi.new("char[]", PATH_MAX)
    lib.apex_folder_path(path, PATH_MAX)
    return Path(os.fsdecode(ffi.string(path)))


def create_own_folder() -> Path:
    """Creates the folder and clears out what dead processes left. Raises OSError."""
    descriptor = lib.apex_folder_open()
    if descriptor < 0:
        raise OSError(ffi.errno, os.strerror(ffi.errno), str(own_folder()))
    lib.apex_folder_clean(descriptor)
    os.close(descriptor)
    return own_folder()


def segment_paths(folder: Path, run_id: str = "") -> list[Path]:
    try:
        names = os.listdir(folder)
    except OSError:
        return []
    return [folder / name for name in names if name.startswith(run_id) and name.endswith(".apex")]


def user_folders(all_users: bool) -> list[Path]:
    return sorted(own_folder().parent.glob("apex-[0-9]*")) if all_users else [own_folder()]


def users_segment_paths(all_users: bool) -> list[Path]:
    """Those of dead processes too, until a later run or process cleans up."""
    return [path for folder in user_folders(all_users) for path in segment_paths(folder)]


class Run:
    """One `apex run`. While it is held, its dead processes' files are kept for it to read."""

    def __init__(self) -> None:
        # A nested run's id extends the outer one's, so the outer run follows its processes too.
        outer = os.environ.get("APEX_RUN", "")
        self._is_nested = bool(RUN_ID.fullmatch(outer))
        self.id = (outer if self._is_nested else "") + os.urandom(4).hex()
        self._lock = own_folder() / f"{self.id}.run"

    def hold(self) -> None:
        create_own_folder()
        descriptor = os.open(self._lock, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        fcntl.flock(descriptor, fcntl.LOCK_EX)

    def segment_paths(self) -> list[Path]:
        return segment_paths(self._lock.parent, self.id)

    def discard(self, segment: Path) -> None:
        """Frees a dead process's memory now: a job may start thousands, one after another."""
        if not self._is_nested and segment.name.startswith(f"{self.id}-"):
            with suppress(OSError):
                segment.unlink()

    def release(self) -> None:
        with suppress(OSError):
            self._lock.unlink()
            if not self._is_nested:
                create_own_folder()

"""The runtime folder, where each CUDA process under APEX keeps one segment file."""

import errno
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
SEGMENT_SUFFIX, MARKER_SUFFIX = ".apex", ".unwatched"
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


def folder_problem() -> str | None:
    """Where not even an empty file can be made, nothing counts the processes that are missing."""
    folder = own_folder()
    if obstacle := _obstacle(folder):
        return f"cannot write in {folder} ({obstacle}): new processes go unwatched; set APEX_DIR"
    return None


def _obstacle(folder: Path) -> str | None:
    exists = os.path.lexists(folder)
    place = folder if exists else folder.parent
    try:
        disk = os.statvfs(place)
    except OSError as error:
        return error.strerror
    if disk.f_files and not disk.f_favail:
        return "no inode is free"
    if not os.access(place, os.W_OK | os.X_OK):
        return os.strerror(errno.EROFS if disk.f_flag & os.ST_RDONLY else errno.EACCES)
    if exists:
        if (descriptor := lib.apex_folder_open()) < 0:
            return os.strerror(ffi.errno)
        os.close(descriptor)
    return None


def _paths(folder: Path, run_id: str, *suffixes: str) -> list[Path]:
    try:
        names = os.listdir(folder)
    except OSError:
        return []
    return [folder / name for name in names if name.startswith(run_id) and name.endswith(suffixes)]


def segment_paths(folder: Path, run_id: str = "") -> list[Path]:
    return _paths(folder, run_id, SEGMENT_SUFFIX)


def user_folders(all_users: bool) -> list[Path]:
    return sorted(own_folder().parent.glob("apex-[0-9]*")) if all_users else [own_folder()]


def users_segment_paths(all_users: bool) -> list[Path]:
    """Those of dead processes too, until a later run or process cleans up."""
    return [path for folder in user_folders(all_users) for path in segment_paths(folder)]


def users_marker_paths(all_users: bool) -> list[Path]:
    return [path for each in user_folders(all_users) for path in _paths(each, "", MARKER_SUFFIX)]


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

    def marker_paths(self) -> list[Path]:
        return _paths(self._lock.parent, self.id, MARKER_SUFFIX)

    def has_processes(self) -> bool:
        return bool(_paths(self._lock.parent, self.id, SEGMENT_SUFFIX, MARKER_SUFFIX))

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

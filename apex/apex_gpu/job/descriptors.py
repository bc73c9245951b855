"""Keeps APEX off the job's descriptors, so that the other end sees the job close them."""

import os
from contextlib import suppress
from pathlib import Path

STDERR = 2
USUAL_LIMIT = 1024


def reserve_standard_streams() -> None:
    """Keeps APEX's files off a closed descriptor 0, 1 or 2, which the job still finds closed."""
    while (spare := os.open(os.devnull, os.O_RDWR)) <= STDERR:
        pass
    os.close(spare)


def release_inherited(keep_stderr: bool) -> None:
    inherited = _inherited()
    # A child inherits no fcntl lock, and closing any descriptor of its file here would drop it.
    locked = {file for descriptor, file in inherited.items() if _has_fcntl_lock(descriptor)}
    for descriptor, file in inherited.items():
        if file not in locked and not (descriptor == STDERR and keep_stderr):
            with suppress(OSError):
                os.close(descriptor)
    reserve_standard_streams()


def _inherited() -> dict[int, tuple[int, int]]:
    """Each with its file's device and inode. All that Python opens is closed on exec."""
    try:
        candidates = list(map(int, os.listdir("/proc/self/fd")))
    except OSError:
        candidates = list(range(USUAL_LIMIT))
    found = {}
    for descriptor in candidates:
        with suppress(OSError):
            if os.get_inheritable(descriptor):
                status = os.fstat(descriptor)
                found[descriptor] = status.st_dev, status.st_ino
    return found


def _has_fcntl_lock(descriptor: int) -> bool:
    try:
        return b" POSIX " in Path(f"/proc/self/fdinfo/{descriptor}").read_bytes()
    except OSError:
        return False

"""When to look at the segments again: often while any is written, and otherwise when woken."""

import select
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from apex_gpu._reader import lib
from apex_gpu.ring.folder import POLL_SECONDS, own_folder, user_folders
from apex_gpu.ring.folder_watch import Bell

# Well over the shim's pause, so that it is sure to ring for whatever comes next.
QUIET_SECONDS = 3 * lib.APEX_PAUSE_MILLISECONDS / 1000
# For a process that can no longer reach its file by name, and to see who else uses its GPU.
LONGEST_SLEEP = 10.0
# Work often resumes in a burst, so the polls after a sleep start closer together.
FIRST_POLL_SECONDS, POLL_GROWTH = 0.005, 1.25


class File(Protocol):
    def fileno(self) -> int: ...


class Pace:
    """For the segments whose names start with `prefix`."""

    def __init__(self, all_users: bool, prefix: str) -> None:
        self._all_users, self._prefix = all_users, prefix
        self._bell: Bell | None = None
        self._interval = POLL_SECONDS
        self.stay_awake()

    def close(self) -> None:
        if self._bell:
            self._bell.close()
            self._bell = None

    def stay_awake(self) -> None:
        self._awake_until = time.monotonic() + QUIET_SECONDS

    def wait(self, seconds: float, files: Sequence[File]) -> None:
        """Returns when a poll is due, after `seconds`, or when one of `files` is readable."""
        deadline = time.monotonic() + min(seconds, LONGEST_SLEEP)
        if not (bell := self._silent_bell()):
            readable(files, min(seconds, self._interval))
            self._interval = min(POLL_SECONDS, POLL_GROWTH * self._interval)
            return
        self._interval = FIRST_POLL_SECONDS
        while readable([bell, *files], deadline - time.monotonic()) == [bell]:
            if not self._silent_bell() or time.monotonic() >= deadline:
                return

    def _silent_bell(self) -> Bell | None:
        if time.monotonic() < self._awake_until:
            return None
        try:
            self._bell = self._bell or Bell()
            if not self._bell.has_rung(self._prefixes()):
                return self._bell
        except OSError:
            pass
        self.stay_awake()
        return None

    def _prefixes(self) -> dict[Path, str]:
        folders = [each for each in user_folders(self._all_users) if each.is_dir()]
        prefixes = dict.fromkeys(folders, self._prefix)
        if self._all_users or not folders:
            prefixes[own_folder().parent] = "apex-"
        return prefixes


def readable(files: Sequence[File], seconds: float) -> list[File]:
    """Unlike select(), it takes descriptors of any number."""
    poller = select.poll()
    for file in files:
        poller.register(file, select.POLLIN)
    ready = dict(poller.poll(max(0.0, 1000 * seconds)))
    return [file for file in files if file.fileno() in ready]

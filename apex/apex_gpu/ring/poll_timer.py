"""When to look at the segments again: often while any is written, and otherwise when woken."""

import select
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from apex_gpu._reader import lib
from apex_gpu.ring.folder import POLL_SECONDS, own_folder, user_folders
from apex_gpu.ring.folder_watch import FolderWatch

# Well over the shim's pause, so that it is sure to wake readers for whatever comes next.
QUIET_SECONDS = 3 * lib.APEX_PAUSE_MILLISECONDS / 1000
# For a process that can no longer reach its file by name, and to see who else uses its GPU.
LONGEST_SLEEP = 10.0
# Work often resumes in a burst, so the polls after a sleep start closer together.
FIRST_POLL_SECONDS, POLL_GROWTH = 0.005, 1.25


class File(Protocol):
    def fileno(self) -> int: ...


class PollTimer:
    """For the segments whose names start with `prefix`."""

    def __init__(self, all_users: bool, prefix: str) -> None:
        self._all_users, self._prefix = all_users, prefix
        self._watch: FolderWatch | None = None
        self._interval = POLL_SECONDS
        self.stay_awake()

    def close(self) -> None:
        if self._watch:
            self._watch.close()
            self._watch = None

    def stay_awake(self) -> None:
        self._awake_until = time.monotonic() + QUIET_SECONDS

    def wait(self, seconds: float, files: Sequence[File]) -> None:
        """Returns when a poll is due, after `seconds`, or when one of `files` is readable."""
        deadline = time.monotonic() + min(seconds, LONGEST_SLEEP)
        if not (watch := self._arm_watch()):
            readable(files, min(seconds, self._interval))
            self._interval = min(POLL_SECONDS, POLL_GROWTH * self._interval)
            return
        self._interval = FIRST_POLL_SECONDS
        while readable([watch, *files], deadline - time.monotonic()) == [watch]:
            if not self._arm_watch() or time.monotonic() >= deadline:
                return

    def _arm_watch(self) -> FolderWatch | None:
        if time.monotonic() < self._awake_until:
            return None
        try:
            self._watch = self._watch or FolderWatch()
            if not self._watch.take_changes(self._prefixes()):
                return self._watch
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

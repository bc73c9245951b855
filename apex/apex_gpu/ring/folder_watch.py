"""Tells a sleeping reader that a process has started, ended, or gone back to work."""

import errno
import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from apex_gpu._reader import ffi, lib

# A process touches its file after a pause, and closes it by dying.
CHANGES = lib.IN_ATTRIB | lib.IN_CLOSE_WRITE | lib.IN_CREATE | lib.IN_DELETE | lib.IN_MOVE
EVENT = struct.Struct("iIII")  # struct inotify_event, before its name
EVENT_BYTES = 65536


class FolderWatch:
    """It is readable after a change. Raises OSError where inotify is missing or used up."""

    def __init__(self) -> None:
        self._inotify: int = _checked(lib.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self._prefixes: dict[int, bytes] = {}

    def fileno(self) -> int:
        return self._inotify

    def close(self) -> None:
        os.close(self._inotify)

    def take_changes(self, prefixes: dict[Path, str]) -> bool:
        """Since the last call, for a name that starts with its folder's prefix.

        A folder that is watched only from now on counts as well.
        """
        changed = False
        for folder, prefix in prefixes.items():
            watch = lib.inotify_add_watch(self._inotify, os.fsencode(folder), CHANGES)
            # What cannot be read has nothing to wait for.
            if watch < 0 and ffi.errno == errno.EACCES:
                continue
            changed |= _checked(watch) not in self._prefixes
            self._prefixes[watch] = prefix.encode()
        for watch, name in self._events():
            changed |= not name or name.startswith(self._prefixes.get(watch, b""))
        return changed

    def _events(self) -> Iterator[tuple[int, bytes]]:
        with suppress(BlockingIOError):
            data, offset = os.read(self._inotify, EVENT_BYTES), 0
            while offset < len(data):
                watch, _, _, length = EVENT.unpack_from(data, offset)
                offset += EVENT.size + length
                yield watch, data[offset - length : offset]


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ffi.errno, os.strerror(ffi.errno))
    return result

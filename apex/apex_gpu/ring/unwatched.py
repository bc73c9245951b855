"""Processes that could have no segment. Each leaves an empty file whose name says why."""

import errno
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from io import FileIO
from pathlib import Path

from apex_gpu._reader import lib
from apex_gpu.ring.folder import Run, users_marker_paths
from apex_gpu.ring.layout import SEGMENT
from apex_gpu.ring.segment import SegmentError, open_own
from apex_gpu.support.text import counted, size

# The shim leaves shared memory to NCCL and data loaders when less than this is free.
LEAST_FREE_BYTES = 13 * SEGMENT.itemsize
# A reason is the name of an errno value.
_REASONS = {f".{number}": name for number, name in errno.errorcode.items()}
_EXPLANATIONS = {
    "ENOSPC": "shared memory is full; enlarge /dev/shm, or set APEX_DIR to a tmpfs folder with "
    f"{size(SEGMENT.itemsize)} for each process and {size(LEAST_FREE_BYTES)} more",
    "EFBIG": f"`ulimit -f` allows no file of {size(SEGMENT.itemsize)}; raise it",
    "EMFILE": "no file descriptor was free; raise `ulimit -n`",
}


class UnwatchedCounter:
    """Counts all that a `run` has had, and otherwise those that are alive."""

    def __init__(self, all_users: bool = False, run: Run | None = None) -> None:
        self._all_users, self._run = all_users, run
        self._counted: set[Path] = set()
        self._counts = Counter[str]()

    def collect(self) -> dict[str, int]:
        """By reason. For a run, it removes the files of those that have ended."""
        if self._run is None:
            return Counter(map(_reason, filter(_is_alive, users_marker_paths(self._all_users))))
        self._counted = set(filter(os.path.lexists, self._counted))
        for path in self._run.marker_paths():
            if path not in self._counted:
                self._counted.add(path)
                self._counts[_reason(path)] += 1
            if not _is_alive(path):
                self._run.discard(path)
        return dict(self._counts)


def _reason(marker: Path) -> str:
    return _REASONS.get(Path(marker.stem).suffix, "unknown")


def _is_alive(marker: Path) -> bool:
    with suppress(OSError, SegmentError), FileIO(open_own(marker, os.O_RDONLY)) as file:
        return bool(lib.apex_file_is_held(file.fileno()))
    return False


def unwatched_lines(counts: Mapping[str, int]) -> Iterator[str]:
    for reason, count in sorted(counts.items()):
        otherwise = f"no segment could be made ({reason}); set APEX_DIR to another tmpfs folder"
        why = _EXPLANATIONS.get(reason, otherwise)
        yield f"{counted(count, 'process')} went unwatched, and the totals are short: {why}"

"""Writes a segment as the shim would, for benchmarks and tests that need no driver."""

import fcntl
import mmap
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from apex_gpu._reader import lib
from apex_gpu.ring.layout import MAX_NAMES, SEGMENT, Kind, Records

# Made-up records count in nanoseconds.
TICKS_PER_SECOND = 10**9


class SyntheticProcess:
    """Its reports say that they are simulated. `view` is the whole segment, writable."""

    def __init__(
        self, folder: Path, names: Sequence[str], run_id: str = "0", **identity: Any
    ) -> None:
        unique = int.from_bytes(os.urandom(8), "little")
        self.path = folder / f"{run_id}-{os.getpid()}-{unique:016x}.apex"
        unnamed = self.path.with_suffix(".new")
        self._file = unnamed.open("x+b")
        fcntl.flock(self._file, fcntl.LOCK_EX)
        self._file.truncate(SEGMENT.itemsize)
        # A mapping keeps the lock of the file it was made from, so it gets one of its own.
        with unnamed.open("r+b") as file:
            self.view: Any = np.frombuffer(mmap.mmap(file.fileno(), 0), SEGMENT)[0]
        defaults = {
            "magic": lib.APEX_MAGIC,
            "version": lib.APEX_LAYOUT_VERSION,
            "id": unique,
            "pid": os.getpid(),
            "pid_namespace": os.stat("/proc/self/ns/pid").st_ino,
            "start_unix_ns": time.time_ns(),
            "ticks_per_second": TICKS_PER_SECOND,
            "rank": -1,
            "simulated": 1,
            "program": b"synthetic",
            "host": b"node",
        }
        for field, value in (defaults | identity).items():
            self.view["identity"][field] = value
        encoded = [name.encode() for name in names]
        lengths = np.array([len(name) for name in encoded], np.uint32)
        self.view["name_bytes"] = b"".join(encoded)
        self.view["names"]["length"][: len(names)] = lengths
        self.view["names"]["offset"][: len(names)] = lengths.cumsum() - lengths
        self.view["name_count"] = len(names)
        unnamed.rename(self.path)

    def write(self, records: Records) -> None:
        written, ring = int(self.view["records_written"]), self.view["ring"]
        kept = records[-len(ring) :]
        start = (written + len(records) - len(kept)) % len(ring)
        before_wrap = min(len(kept), len(ring) - start)
        ring[start : start + before_wrap] = kept[:before_wrap]
        ring[: len(kept) - before_wrap] = kept[before_wrap:]
        self.view["records_written"] = written + len(records)
        launched = records["subject"][records["kind"] == Kind.LAUNCH.value]
        self.view["names"]["launches"] += np.bincount(launched, minlength=MAX_NAMES).astype(
            np.uint64
        )
        self.view["counters"]["launches"] += np.uint64(len(launched))

    def end(self) -> None:
        """Dies, and leaves its file."""
        self._file.close()

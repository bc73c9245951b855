"""One process's segment. It is read, not mapped, so that a file cut short is only an error."""

import os
import stat
import uuid
from contextlib import ExitStack
from functools import cached_property
from io import FileIO
from pathlib import Path
from typing import Any

import numpy as np

from apex_gpu._reader import ffi, lib
from apex_gpu.ring.layout import BUCKET_TICKS, RECORD, SEGMENT, Records
from apex_gpu.ring.pids import outer_pid, outer_thread_ids
from apex_gpu.ring.state import Call, Feature, Identity, State
from apex_gpu.ring.vocabulary import FEATURES, REASONS, reason_name

LONGEST_NAME = 4096
WRONG_SIZE = "it has the wrong size"
OFFSETS = {name: field.offset for name, field in ffi.typeof("struct apex_segment").fields}
_COUNTER_FIELDS = SEGMENT["counters"]
COUNTERS = tuple(name for name in _COUNTER_FIELDS.names or () if not _COUNTER_FIELDS[name].shape)


class SegmentError(Exception):
    """The file is not a segment that this release can read. The message says why."""


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="replace")


def _whole(count: int) -> int:
    if count < 0:
        raise SegmentError(WRONG_SIZE)
    return count


def open_own(path: Path, access: int) -> int:
    """Opens a file that belongs to the user whose folder it is in, following no link."""
    folder = os.open(path.parent, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        status = os.stat(path.name, dir_fd=folder, follow_symlinks=False)
        if not stat.S_ISREG(status.st_mode):
            raise SegmentError("not a regular file")
        if path.parent.name != f"apex-{status.st_uid}" or os.fstat(folder).st_uid != status.st_uid:
            raise SegmentError("it belongs to another user than its folder")
        file = os.open(path.name, access | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    finally:
        os.close(folder)
    if not os.path.samestat(status, os.fstat(file)):
        os.close(file)
        raise SegmentError("it was replaced while being opened")
    return file


class Segment:
    """Raises SegmentError or OSError for a file that cannot be read, also later on."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.names: list[str] = []
        with ExitStack() as opened:
            self._file = opened.enter_context(FileIO(open_own(path, os.O_RDONLY)))
            self._check_format()
            try:
                self.identity = self._read_identity()
            except ValueError as error:
                raise SegmentError(str(error)) from error
            self._opened = opened.pop_all()
        self._outer_tids: dict[int, int] = {}
        self._cursor = ffi.new("uint64_t *")
        self._dropped = ffi.new("uint64_t *")
        self._name_bytes_left: int = lib.APEX_NAME_BYTES

    def _check_format(self) -> None:
        magic, version = np.frombuffer(self._file.read(8).ljust(8), np.uint32).tolist()
        if magic != lib.APEX_MAGIC:
            raise SegmentError("not an APEX segment")
        if version != lib.APEX_LAYOUT_VERSION:
            raise SegmentError(f"written by another release of APEX (layout {version})")
        self._check_size()

    def _check_size(self) -> None:
        if os.fstat(self._file.fileno()).st_size != SEGMENT.itemsize:
            raise SegmentError(WRONG_SIZE)

    def close(self) -> None:
        self._opened.close()

    def _bytes(self, offset: int, size: int) -> bytes:
        data = os.pread(self._file.fileno(), size, offset)
        if len(data) < size:
            raise SegmentError(WRONG_SIZE)
        return data

    def _read(self, field: str) -> Any:
        kind = SEGMENT[field]
        return np.frombuffer(self._bytes(OFFSETS[field], kind.itemsize), kind)[0]

    def _read_part(self, field: str, start: int, stop: int) -> Any:
        """A slice of an array."""
        kind = SEGMENT[field].base
        offset, size = OFFSETS[field] + start * kind.itemsize, max(0, stop - start) * kind.itemsize
        return np.frombuffer(self._bytes(offset, size), kind)

    def word(self, field: str) -> int:
        return int.from_bytes(self._bytes(OFFSETS[field], 8), "little")

    def is_alive(self) -> bool:
        return bool(lib.apex_file_is_held(self._file.fileno()))

    def has_used_a_gpu(self) -> bool:
        return bool(self._read("counters")["devices_used"])

    @property
    def records_dropped(self) -> int:
        return int(self._dropped[0])

    def skip_history(self) -> None:
        """For a reader that attaches late: what was overwritten before then is not a loss."""
        self._cursor[0] = max(0, self.word("records_written") - lib.APEX_RING_RECORDS + 1)

    def read_records(self) -> Records:
        """Returns the records written since the last call, and brings `names` up to date."""
        waiting = self.word("records_written") - self._cursor[0]
        records = np.empty(min(max(waiting, 0), lib.APEX_RING_RECORDS), RECORD)
        target, file = ffi.from_buffer("struct apex_record[]", records), self._file.fileno()
        count = lib.apex_ring_read(file, self._cursor, target, len(records), self._dropped)
        self.read_names()
        return records[: _whole(count)]

    def read_names(self) -> list[str]:
        count = _whole(lib.apex_count_names(self._file.fileno()))
        if count > len(self.names):
            for offset, length, _ in self._read_part("names", len(self.names), count).tolist():
                room = max(0, lib.APEX_NAME_BYTES - offset)
                length = min(length, room, LONGEST_NAME, self._name_bytes_left)
                self._name_bytes_left -= length
                self.names.append(_text(self._bytes(OFFSETS["name_bytes"] + offset, length)))
        return self.names

    def read_state(self, alive: bool = True) -> State:
        """`alive` is the caller's to say, as it must be asked before the last records are read."""
        self._check_size()
        names, counters, now = self.read_names(), self._read("counters"), lib.apex_ticks()
        totals = {name: int(counters[name]) for name in COUNTERS}
        totals["last_call_ticks"] = max(totals["last_call_ticks"], self._newest_record_ticks())
        submitted = self.word("operations_submitted")
        depth = max(0, self.word("operations_queued") - submitted)
        inline = zip(REASONS, counters["inline_launches"].tolist(), strict=True)
        features = zip(FEATURES, self._read("features").tolist(), strict=True)
        return State(
            ticks=now,
            alive=alive,
            switched_off=self.word("switch_off") == lib.APEX_SWITCH_OFF,
            gpus=list(self._uuids(totals["devices_used"]).values()),
            counters=totals,
            inline_launches={reason: count for reason, count in inline if count},
            deferred_launch_seconds=self._median_seconds(counters["deferred_cost"]),
            inline_launch_seconds=self._median_seconds(counters["inline_cost"]),
            features={
                name: Feature(reason_name(reason), _text(detail))
                for name, (reason, detail) in features
            },
            calls=self._calls(now),
            queue_depth=depth,
            queue_age_seconds=self._age(self.word("oldest_queued_ticks"), now) if depth else 0.0,
            records_dropped=self.records_dropped,
            name_launches=self._read_part("names", 0, len(names))["launches"].tolist(),
        )

    def _newest_record_ticks(self) -> int:
        written = self.word("records_written")
        slot = (written - 1) % lib.APEX_RING_RECORDS
        return int(self._read_part("ring", slot, slot + 1)["time"][0]) if written else 0

    def is_enabled(self, feature: str) -> bool:
        return bool(self._read("features")[FEATURES.index(feature)]["reason"] != lib.APEX_DISABLED)

    def pool_gpus(self) -> dict[int, str]:
        """The UUIDs of the devices that have a pool, by their index in the plan."""
        return self._uuids(int(self._read("counters")["pool_devices"]))

    def switch_off(self) -> None:
        """Asks the shim to submit what it holds and pass everything through from then on."""
        self.write_word("switch_off", lib.APEX_SWITCH_OFF)

    def write_plan(self, offset: int, data: bytes) -> None:
        os.pwrite(self._writable.fileno(), data, OFFSETS["plan"] + offset)

    def write_word(self, field: str, value: int) -> None:
        os.pwrite(self._writable.fileno(), value.to_bytes(8, "little"), OFFSETS[field])

    @cached_property
    def _writable(self) -> FileIO:
        """Kept open, as closing it would wake every sleeping reader."""
        return self._opened.enter_context(FileIO(open_own(self.path, os.O_WRONLY), "w"))

    def _read_identity(self) -> Identity:
        raw, uid = self._read("identity"), os.fstat(self._file.fileno()).st_uid
        pid, namespace = int(raw["pid"]), int(raw["pid_namespace"])
        # Once it has ended, another process may have both its pid and its namespace's number.
        outer = outer_pid(pid, namespace, uid) if self.is_alive() else None
        return Identity(
            id=f"{int(raw['id']):016x}",
            pid=outer or pid,
            inner_pid=pid if outer else None,
            pid_namespace=namespace,
            uid=uid,
            program=_text(raw["program"]),
            host=_text(raw["host"]),
            job=_text(raw["job"]),
            run="" if self.path.name.startswith("0-") else self.path.name.partition("-")[0],
            rank=int(raw["rank"]) if raw["rank"] >= 0 else None,
            world_size=int(raw["world_size"]),
            driver_version=int(raw["driver_version"]),
            simulated=bool(raw["simulated"]),
            start_ticks=int(raw["start_ticks"]),
            start_unix_ns=int(raw["start_unix_ns"]),
            ticks_per_second=int(raw["ticks_per_second"]),
        )

    def _uuids(self, used: int) -> dict[int, str]:
        uuids = enumerate(self._read("identity")["device_uuids"])
        return {
            bit: f"GPU-{uuid.UUID(bytes=raw.tobytes())}" for bit, raw in uuids if used >> bit & 1
        }

    def _age(self, since: int, now: int) -> float:
        return self.identity.seconds(max(0, now - since)) if since else 0.0

    def _calls(self, now: int) -> list[Call]:
        threads = self._read("threads")
        busy = threads[(threads["tid"] != 0) & (threads["call"] != 0)]
        if self.identity.inner_pid and not self._outer_tids.keys() >= set(busy["tid"].tolist()):
            self._outer_tids = outer_thread_ids(self.identity.pid)
        return [
            Call(
                self._outer_tids.get(tid, tid),
                self.names[call] if call < len(self.names) else "",
                self._age(since, now),
            )
            for since, call, tid, _ in busy.tolist()
        ]

    def _median_seconds(self, histogram: Any) -> float | None:
        running = histogram.cumsum(dtype=np.float64)
        if not running[-1]:
            return None
        return self.identity.seconds(float(BUCKET_TICKS[running.searchsorted(running[-1] / 2)]))

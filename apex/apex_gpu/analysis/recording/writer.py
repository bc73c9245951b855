"""Writes events to a recording as they happen, so that a crash loses only the last."""

from pathlib import Path
from typing import Any

from apex_gpu.analysis.recording.format import (
    BLOCK_RECORDS,
    FILE_HEADER,
    MAGIC,
    VERSION,
    encode_block,
)
from apex_gpu.analysis.recording.limits import SIZE_CAP
from apex_gpu.errors import say
from apex_gpu.model.events import Event, GpuReadings, Omissions, Update
from apex_gpu.support.text import size

# The rest of the cap is for the final counters, which are exact whatever was left out.
RECORDS_SHARE = 0.95
ENDING_BYTES = 128


class Recorder:
    def __init__(self, path: Path, cap: int = SIZE_CAP) -> None:
        self._path, self._cap = path, cap
        self._size = 0
        self._is_full = self._has_failed = False
        self._identified: set[str] = set()
        self._held_updates: dict[str, Update] = {}
        self._held_latest: dict[type, GpuReadings | Omissions] = {}
        self._append(FILE_HEADER.pack(MAGIC, VERSION), cap)

    def add(self, event: Event) -> None:
        if not self._is_full:
            limit = int(self._cap * RECORDS_SHARE)
            if self._append(self._encode(event), limit) or self._has_failed:
                if isinstance(event, Update):
                    note = self._identified.add if event.state.alive else self._identified.discard
                    note(event.identity.id)
                return
            self._is_full = True
            say(
                f"{self._path} reached its cap of {size(self._cap)}: only totals are kept from here"
            )
        self._hold(event)

    def close(self, exit_status: int | None) -> None:
        ending = encode_block({"type": "end", "exit_status": exit_status, "capped": self._is_full})
        held: list[Event] = [*self._held_updates.values(), *self._held_latest.values()]
        for event in held:
            self._append_total(event)
        self._append(ending, self._cap)

    def _append_total(self, event: Event) -> None:
        self._append(self._encode(event), self._cap - ENDING_BYTES)

    def _hold(self, event: Event) -> None:
        if not isinstance(event, Update):
            self._held_latest[type(event)] = event
            return
        names, lost = event.new_names, event.lost + len(event.records)
        if held := self._held_updates.pop(event.identity.id, None):
            names, lost = held.new_names + names, held.lost + lost
        update = Update(event.identity, names, lost, event.records[:0].copy(), event.state)
        if event.state.alive:
            self._held_updates[event.identity.id] = update
        else:
            self._append_total(update)

    def _encode(self, event: Event) -> bytes:
        if isinstance(event, GpuReadings):
            return encode_block({"type": "gpus", **vars(event)})
        if isinstance(event, Omissions):
            return encode_block({"type": "omissions", **vars(event)})
        content: dict[str, Any] = {"type": "update", "id": event.identity.id, "lost": event.lost}
        content |= {"new_names": event.new_names, "state": dict(vars(event.state))}
        if event.identity.id not in self._identified:
            content["identity"] = event.identity
        blocks = []
        for start in range(0, len(event.records) or 1, BLOCK_RECORDS):
            records = event.records[start : start + BLOCK_RECORDS]
            # Nothing follows a process's end, so only its last block may tell of it.
            is_last = start + BLOCK_RECORDS >= len(event.records)
            content["state"]["alive"] = event.state.alive or not is_last
            blocks.append(encode_block(content, records))
            content |= {"new_names": [], "lost": 0}
        return b"".join(blocks)

    def _append(self, data: bytes, limit: int) -> bool:
        if self._has_failed or self._size + len(data) > limit:
            return False
        try:
            with self._path.open("ab") as file:
                file.write(data)
        except OSError as error:
            self._has_failed = True
            say(f"the recording {self._path} stops here: {error.strerror}")
            return False
        self._size += len(data)
        return True

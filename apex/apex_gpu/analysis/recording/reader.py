"""Reads recordings back as events, and merges them into one snapshot."""

import os
import struct
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from msgspec import convert

from apex_gpu.analysis.builder import SnapshotBuilder
from apex_gpu.analysis.recording import RECORDING_SUFFIX
from apex_gpu.analysis.recording.format import (
    BLOCK_HEADER,
    FILE_HEADER,
    MAGIC,
    VERSION,
    decode_block,
)
from apex_gpu.analysis.recording.limits import LARGEST_BLOCK, LimitChecker, PastLimit, check_size
from apex_gpu.errors import ApexError
from apex_gpu.model.events import Event, GpuReadings, Omissions, Update
from apex_gpu.model.snapshot import Snapshot
from apex_gpu.ring.layout import Records
from apex_gpu.ring.state import Identity, State
from apex_gpu.support.untrusted_json import BAD_JSON

PARTLY = "it was read up to its last whole block"
UNDECODABLE = (zlib.error, struct.error, KeyError, *BAD_JSON)


class Recording:
    """After `events()` has ended, `problem` says if the file is less than whole."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.exit_status: int | None = None
        self.problem: str | None = None
        self._identities: dict[str, Identity] = {}

    def events(self) -> Iterator[Event]:
        self.problem = f"{self.path} ends early (cut short, or still being written); {PARTLY}"
        limits = LimitChecker()
        with self.path.open("rb") as file:
            try:
                for packed in self._blocks(file):
                    if event := self._event(*decode_block(packed)):
                        limits.add(event)
                        yield event
            except PastLimit as error:
                raise ApexError(f"{self.path} is too large to read: it has {error}") from error
            except UNDECODABLE:
                self.problem = f"{self.path} is damaged before byte {file.tell():,}; {PARTLY}"

    def _blocks(self, file: BinaryIO) -> Iterator[bytes]:
        header = file.read(FILE_HEADER.size)
        if not header.startswith(MAGIC[: len(header)]):
            raise ApexError(f"{self.path} is not an APEX recording")
        if len(header) == FILE_HEADER.size and (version := FILE_HEADER.unpack(header)[1]) > VERSION:
            raise ApexError(
                f"{self.path} is from a newer APEX (format {version}): upgrade apex-gpu"
            )
        check_size(os.fstat(file.fileno()).st_size)
        while len(header := file.read(BLOCK_HEADER.size)) == BLOCK_HEADER.size:
            length, checksum = BLOCK_HEADER.unpack(header)
            packed = file.read(min(length, LARGEST_BLOCK))
            if len(packed) < length <= LARGEST_BLOCK:
                return
            if zlib.crc32(packed) != checksum:
                raise ValueError("wrong checksum")
            yield packed

    def _event(self, content: dict[str, Any], records: Records) -> Event | None:
        if content["type"] == "update":
            if "identity" in content and content["id"] not in self._identities:
                identity = convert(content["identity"], Identity)
                self._identities[identity.id] = identity
            names, lost = convert(content["new_names"], list[str]), convert(content["lost"], int)
            state = convert(content["state"], State)
            if min(lost, state.ticks, *state.counters.values(), *state.name_launches) < 0:
                raise ValueError("a negative count")
            # A counter that the recording's release did not have reads as 0.
            state = replace(state, counters=Counter(state.counters))
            return Update(self._identities[content["id"]], names, lost, records, state)
        if content["type"] == "gpus":
            return convert(content, GpuReadings)
        if content["type"] == "omissions":
            return convert(content, Omissions)
        if content["type"] == "end":
            self.exit_status = convert(content["exit_status"], int | None)
            capped = f"{self.path} reached its size cap: totals are exact, later steps estimated"
            self.problem = capped if content["capped"] else None
        return None


def find_recordings(paths: Iterable[Path]) -> list[Recording]:
    files: dict[Path, Path] = {}
    for path in paths:
        found = sorted(path.rglob(f"*{RECORDING_SUFFIX}")) if path.is_dir() else [path]
        if not any(each.is_file() for each in found):
            raise ApexError(f"no recording at {path}: make one with `apex run --record DIR`")
        files.update({each.resolve(): each for each in found if each.is_file()})
    return [Recording(path) for path in files.values()]


def merged_snapshot(recordings: Sequence[Recording]) -> Snapshot:
    builder, end = SnapshotBuilder(), 0.0
    for recording in recordings:
        for event in recording.events():
            builder.add(event)
            if isinstance(event, Update):
                end = max(end, event.identity.unix_time(event.state.ticks))
        builder.finish()
    return builder.snapshot(end, [each.problem for each in recordings if each.problem])

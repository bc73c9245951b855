"""The scheduler's end of native/shared/messages.h."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from apex_gpu._reader import ffi, lib
from apex_gpu.ring.layout import dtype_of
from apex_gpu.ring.segment import Segment, SegmentError, open_own

MOST_AT_ONCE = 512


def structure(name: str) -> np.dtype[Any]:
    return dtype_of(ffi.typeof(f"struct {name}"))


HEADER = structure("apex_message")


def checksum(seed: int, data: bytes) -> int:
    return int(lib.apex_checksum(seed, data, len(data)))


def write_privately(path: Path, data: bytes) -> None:
    partial = path.with_suffix(".new")
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
    with open(os.open(partial, flags, 0o600), "wb") as file:
        file.write(data)
    partial.replace(path)


@dataclass(frozen=True)
class Message:
    number: int
    nonce: int
    detail: int
    kind: int
    about: int
    body: bytes


class Mailbox:
    def __init__(self, segment: Segment) -> None:
        self._segment = segment
        self._taken = 0

    def take_messages(self) -> Iterator[Message]:
        """Those that another scheduler took, and those that cannot be read, are passed over."""
        last = min(self._segment.word("messages_sent"), self._taken + MOST_AT_ONCE)
        while self._taken < last:
            self._taken += 1
            if message := self._take(self._taken):
                yield message

    def answer(self, message: Message, data: bytes) -> None:
        signed = np.uint64(checksum(message.nonce, data)).tobytes() + data
        write_privately(self._path(message.number, "answer"), signed)
        count = (self._segment.word("answers_written") + 1) % 2**64
        self._segment.write_word("answers_written", count)

    def beat(self) -> None:
        self._segment.write_word("scheduler_heartbeat", lib.apex_ticks())

    def _path(self, number: int, suffix: str) -> Path:
        return self._segment.path.with_suffix(f".{number}.{suffix}")

    def _take(self, number: int) -> Message | None:
        path = self._path(number, "ask")
        with suppress(OSError, SegmentError, ValueError):
            with open(open_own(path, os.O_RDONLY), "rb") as file:
                path.unlink()
                [header] = np.frombuffer(file.read(HEADER.itemsize), HEADER).tolist()
                body = file.read(min(os.fstat(file.fileno()).st_size, lib.APEX_MAX_IMAGE_BYTES))
            nonce, detail, kind, about = header
            return Message(number, nonce, detail, kind, about, body)
        return None

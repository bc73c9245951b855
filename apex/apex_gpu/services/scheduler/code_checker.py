"""Answers the messages that every process may send: `batch` asks what is in packed code."""

import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import numpy as np

from apex_gpu._reader import lib
from apex_gpu.ring.folder import POLL_SECONDS
from apex_gpu.ring.segment import Segment
from apex_gpu.services.scheduler.mailbox import Mailbox, Message, structure

HEARTBEAT_SECONDS = 1.0
CODE_CHECK = structure("apex_code_check")
# Unpacking a large module takes longer than a busy ring takes to fill.
_unpacker = ThreadPoolExecutor(1, "apex-unpack")


class CodeChecker:
    """Raises SegmentError, as its segment does."""

    def __init__(self, segment: Segment) -> None:
        self._mailbox = Mailbox(segment)
        self._next_heartbeat = 0.0
        self._checks: dict[Future[bool], Message] = {}

    @property
    def longest_sleep(self) -> float:
        """How long it can go without a poll. A process that writes messages writes records too."""
        return POLL_SECONDS if self._checks else math.inf

    def poll(self) -> None:
        # With a folder that is full or gone, the process gets no answer and does without.
        with suppress(OSError):
            if time.monotonic() >= self._next_heartbeat:
                self._next_heartbeat = time.monotonic() + HEARTBEAT_SECONDS
                self._mailbox.beat()
            self._read(list(self._mailbox.take_messages()))
            for check in [each for each in self._checks if each.done()]:
                answer = np.array((check.result(),), CODE_CHECK)
                self._mailbox.answer(self._checks.pop(check), answer.tobytes())

    def _read(self, messages: list[Message]) -> None:
        for message in messages:
            if message.kind == lib.APEX_MESSAGE_PACKED_CODE:
                self._checks[_unpacker.submit(_check, message.body)] = replace(message, body=b"")


def _check(entries: bytes) -> bool:
    from apex_gpu.services.scheduler.access.grid_id import may_read_grid_id

    return may_read_grid_id(entries)

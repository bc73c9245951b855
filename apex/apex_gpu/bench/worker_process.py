"""A worker seen from outside: requests with deadlines, and a sure end."""

import json
import os
import select
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

ERROR_CHARACTERS = 300


class ContenderFailed(Exception):
    """One contender is out; the others go on."""


def error_line(log: str) -> str:
    """The line of a dead program's stderr that most likely says why it died."""
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    errors = [line for line in lines if "error" in line.split(":")[0].lower()]
    return (errors or lines or ["no message"])[-1][:ERROR_CHARACTERS]


class WorkerProcess:
    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        log: Path,
        core: int | None = None,
    ) -> None:
        self.log = log
        self.started = time.monotonic()
        self._unread = b""
        with log.open("wb") as stderr:
            self.process = subprocess.Popen(
                command,
                env=environment,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                start_new_session=True,
                preexec_fn=None if core is None else lambda: os.sched_setaffinity(0, [core]),
            )
        assert self.process.stdin and self.process.stdout
        self._requests, self._replies = self.process.stdin, self.process.stdout

    def send(self, method: str, **arguments: Any) -> None:
        # A dead worker is reported by the next receive().
        with suppress(BrokenPipeError):
            self._requests.write(json.dumps([method, arguments]).encode() + b"\n")

    def wait_for_output(self, seconds: float) -> bool:
        return bool(select.select([self._replies], [], [], seconds)[0])

    def receive(self, deadline: float) -> dict[str, Any]:
        while b"\n" not in self._unread:
            # In slices, because a dead worker's children can keep the pipe open.
            if self.wait_for_output(min(1.0, max(0.0, deadline - time.monotonic()))):
                data = self._replies.read(65536)
                if not data:
                    raise self._death()
                self._unread += data
            elif self.process.poll() is not None:
                raise self._death()
            elif time.monotonic() >= deadline:
                raise ContenderFailed("no answer in time")
        line, self._unread = self._unread.split(b"\n", 1)
        reply: dict[str, Any] = json.loads(line)
        return reply

    def ask_to_exit(self) -> None:
        self._requests.close()

    def wait_for_exit(self, deadline: float) -> None:
        try:
            if self.process.wait(max(0.0, deadline - time.monotonic())):
                raise self._death()
        except subprocess.TimeoutExpired:
            raise ContenderFailed("did not exit in time") from None

    def kill(self) -> None:
        if not self._replies.closed:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(10)
            self._requests.close()
            self._replies.close()

    def _death(self) -> ContenderFailed:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        why = error_line(self.log.read_text(errors="replace"))
        return ContenderFailed(f"exit status {self.process.returncode}: {why}")

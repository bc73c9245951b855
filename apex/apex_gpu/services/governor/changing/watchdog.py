"""A process that restores the GPUs when their governor dies or hangs.

It shares the governor's locks, so no other governor can start in between.
"""

import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from apex_gpu.analysis.nvml import FIRST_RETRY_SECONDS, Nvml
from apex_gpu.errors import say
from apex_gpu.services.governor.changing.journal import Journal
from apex_gpu.services.governor.errors import Failure

START_SECONDS = END_SECONDS = 20.0
GONE = "the watchdog that would restore the settings is gone"


class Watchdog:
    def __init__(
        self, folder: Path, simulated: bool, timeout: float, locks: dict[str, int]
    ) -> None:
        self._channel, theirs = socket.socketpair()
        self._is_ready = False
        arguments = [str(folder.absolute()), str(int(simulated)), str(timeout), *locks]
        with theirs:
            # In its own session, out of reach of a signal to the job's group. In /, so that
            # nothing is imported from the working directory that this process would not import.
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__, *arguments],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                pass_fds=list(locks.values()),
                start_new_session=True,
                cwd="/",
                env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            )

    def wait_until_ready(self) -> None:
        if not self._is_ready:
            with suppress(OSError):
                has_spoken = select.select([self._channel], [], [], START_SECONDS)[0]
                self._is_ready = bool(has_spoken and self._channel.recv(1))
        if not self._is_ready:
            raise Failure(GONE)
        self.feed()

    def feed(self) -> None:
        try:
            self._channel.send(b".", socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
        except OSError:
            raise Failure(GONE) from None

    def stop(self) -> None:
        self._channel.close()
        if not self._is_ready:
            self._process.kill()  # Nothing has been changed.
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(END_SECONDS)


def _restore(journals: Sequence[Journal], is_alive: bool) -> None:
    """A governor that is alive may wake in the middle of a change, so its journals stay."""
    cause, lines = "has stopped responding" if is_alive else "ended early", []
    for journal in journals:
        try:
            if journal.restore(keep=is_alive):
                lines.append(f"the governor {cause}; its watchdog restored {journal.uuid}")
        except Failure as failure:
            lines.append(str(failure))
    for line in lines:
        say(line)


def _start_nvml(simulated: bool) -> bool:
    """The governor's kind of NVML, in the time that the governor waits for it."""
    nvml, deadline = Nvml(simulated), time.monotonic() + START_SECONDS
    while not nvml.start():
        if time.monotonic() > deadline:
            return False
        time.sleep(FIRST_RETRY_SECONDS)
    return nvml.simulated == simulated


def _main(folder: str, simulated: str, timeout: str, *uuids: str) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    if not _start_nvml(simulated == "1"):
        return
    journals = [Journal(Path(folder), uuid) for uuid in uuids]
    with suppress(OSError), socket.socket(fileno=0) as channel:
        channel.send(b".")
        while True:
            if not select.select([channel], [], [], float(timeout))[0]:
                _restore(journals, is_alive=True)
            if not channel.recv(4096):
                break
    _restore(journals, is_alive=False)


if __name__ == "__main__":
    _main(*sys.argv[1:])

"""One run of the command, timed from outside."""

import os
import resource
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from apex_gpu.errors import ApexError
from apex_gpu.job.compare.selection import STDERR, STDOUT
from apex_gpu.job.kill_on_exit import KillOnExit
from apex_gpu.job.program import restore_dispositions
from apex_gpu.job.startup import original_dispositions
from apex_gpu.support.process_tree import ProcessTree

GRACE_SECONDS = 10
# Often at first, so that brief jobs are seen; then rarely, so that long ones are left alone.
FIRST_PAUSE, LONGEST_PAUSE = 0.005, 0.25


class JobRun:
    """Leaving the `with` block stops a job that is still running."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str], folder: Path) -> None:
        self.wall_seconds = self.cpu_seconds = 0.0
        self.peak_bytes = 0
        self.status: int | None = None
        self._logs = [folder / STDOUT, folder / STDERR]
        self._ended = threading.Event()
        self._kill_on_exit = KillOnExit()
        self._dispositions = original_dispositions()
        with self._logs[0].open("wb") as stdout, self._logs[1].open("wb") as stderr:
            self._started = time.monotonic()
            try:
                self._process = subprocess.Popen(
                    command,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                    start_new_session=True,
                    preexec_fn=self._prepare_child,
                )
            except OSError as error:
                raise ApexError(f"{command[0]}: cannot start: {error.strerror}") from error
        threading.Thread(target=self._reap, daemon=True).start()

    def __enter__(self) -> "JobRun":
        return self

    def __exit__(self, *_: object) -> None:
        if not self.poll():
            return
        sizes = [log.stat().st_size for log in self._logs]
        try:
            self._signal(signal.SIGTERM)
            self._ended.wait(GRACE_SECONDS)
        finally:
            self._signal(signal.SIGKILL)
        # What it says about being stopped is not its output.
        for log, size in zip(self._logs, sizes, strict=True):
            os.truncate(log, size)

    def poll(self) -> bool:
        """Samples its memory, and returns whether it still runs."""
        if not self._ended.is_set():
            resident = ProcessTree(self._process.pid).memory_bytes("VmHWM")
            self.peak_bytes = max(self.peak_bytes, resident)
        return not self._ended.is_set()

    def wait(self) -> None:
        pause = FIRST_PAUSE
        while self.poll() and not self._ended.wait(pause):
            pause = min(LONGEST_PAUSE, 1.5 * pause)

    def _prepare_child(self) -> None:
        self._kill_on_exit.apply_to_this_child()
        restore_dispositions(self._dispositions)

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def _reap(self) -> None:
        _, status, usage = os.wait4(self._process.pid, 0)
        self.wall_seconds = time.monotonic() - self._started
        self.cpu_seconds = usage.ru_utime + usage.ru_stime
        # It catches a peak that fell between samples, but starts from this process's own size.
        if usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
            self.peak_bytes = max(self.peak_bytes, 1024 * usage.ru_maxrss)
        self.status = self._process.returncode = os.waitstatus_to_exitcode(status)
        self._kill_on_exit.close()
        self._ended.set()

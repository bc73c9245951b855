"""Analysis in the background. It runs in a child, so that it never holds this process's GIL."""

from __future__ import annotations

import pickle
import subprocess
import sys
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from apex_gpu.services.scheduler.access.batch import Request
from apex_gpu.services.scheduler.access.cache import default_folder
from apex_gpu.services.scheduler.access.result import Barrier, Result

UNFINISHED = Barrier("its analysis did not finish")
# The child imports from where this process does, never from the job's working directory.
_CHILD = f"import sys; sys.path[:] = sys.argv[2:]; from {__package__}.worker import main; main()"

Results = dict[str, Result]


class Analyzer:
    """Has a thread and a child only while there is work."""

    def __init__(self, cache_folder: Path | None = None) -> None:
        self._cache_folder = cache_folder or default_folder()
        self._lock = threading.Lock()
        self._waiting: list[tuple[Request, Future[Results]]] = []
        self._is_working = False
        self._is_closed = False
        self._child: subprocess.Popen[bytes] | None = None

    def submit(
        self, image: bytes, architecture: int, names: Iterable[str], simulated: bool = False
    ) -> Future[Results]:
        """`architecture` is 90 for compute capability 9.0. The future never holds an exception."""
        future: Future[Results] = Future()
        future.set_running_or_notify_cancel()
        request = Request(bytes(image), architecture, tuple(names), simulated)
        with self._lock:
            self._waiting.append((request, future))
            if not self._is_working:
                self._is_working = True
                threading.Thread(target=self._work, name="apex-access", daemon=True).start()
        return future

    def close(self) -> None:
        """Returns at once. Kernels that are not done become barriers."""
        with self._lock:
            self._is_closed = True
            if self._child:
                self._child.terminate()

    def __enter__(self) -> Analyzer:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _work(self) -> None:
        while True:
            # Requests that arrive while the child starts join the batch.
            child = self._start_child()
            with self._lock:
                batch, self._waiting = self._waiting, []
            requests = [request for request, _ in batch]
            answers = _ask(child, requests) if child else None
            for number, (request, future) in enumerate(batch):
                future.set_result(
                    answers[number] if answers else dict.fromkeys(request.names, UNFINISHED)
                )
            with self._lock:
                if not self._waiting:
                    self._is_working = False
                    return

    def _start_child(self) -> subprocess.Popen[bytes] | None:
        with self._lock, suppress(OSError):
            self._child = None
            if not self._is_closed:
                self._child = subprocess.Popen(
                    [sys.executable, "-c", _CHILD, self._cache_folder, *filter(None, sys.path)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    # Out of reach of the signals that a terminal sends to the job.
                    start_new_session=True,
                )
        if self._child and self._child.stdout:
            self._child.stdout.read(1)
        return self._child


def _ask(child: subprocess.Popen[bytes], requests: list[Request]) -> list[Results] | None:
    output, _ = child.communicate(pickle.dumps(requests))
    try:
        return pickle.loads(output) if child.returncode == 0 else None
    except (pickle.UnpicklingError, EOFError):
        return None

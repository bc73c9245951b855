"""The files that a run writes, claimed before its job starts."""

import fcntl
import itertools
import os
import re
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from apex_gpu.analysis.recording import RECORDING_SUFFIX
from apex_gpu.errors import ApexError, say
from apex_gpu.ring.vocabulary import JOB_VARIABLES, RANK_VARIABLES


def expand_path(pattern: str, env: Mapping[str, str], run_id: str) -> Path:
    """Fills in %h (host), %r (rank), %j (job) and %%."""
    values = {
        "h": os.uname().nodename,
        "r": next(filter(None, map(env.get, RANK_VARIABLES)), "0"),
        "j": next(filter(None, map(env.get, JOB_VARIABLES)), run_id),
        "%": "%",
    }
    return Path(re.sub(r"%([hrj%])", lambda found: values[found[1]].replace("/", "_"), pattern))


def create_recording(folder: Path, run_id: str) -> Path:
    """Each run has a file of its own, so a whole cluster can share the folder."""
    path = folder.absolute() / f"{os.uname().nodename}-{run_id}{RECORDING_SUFFIX}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        path.touch(exist_ok=False)
    except OSError as error:
        raise ApexError(f"cannot record in {folder}: {error.strerror}") from error
    return path


class ReportFile:
    """Keeps the file's old contents until the new report is ready."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            for attempt in itertools.count(2):
                if self._claim():
                    break
                self.path = path.with_stem(f"{path.stem}-{attempt}")
        except OSError as error:
            raise ApexError(f"cannot write the report to {self.path}: {error.strerror}") from error
        if self.path != path:
            say(f"another run is writing {path}, so this report goes to {self.path}")

    def _claim(self) -> bool:
        self._file = os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o666)
        status = os.fstat(self._file)
        self._replaces = stat.S_ISREG(status.st_mode)
        for stream in (1, 2):
            # /dev/stdout may be the job's own log, which the report must follow, not replace.
            with suppress(OSError):
                if os.path.samestat(status, os.fstat(stream)):
                    os.dup2(stream, self._file, inheritable=False)
                    self._replaces = False
        try:
            if self._replaces:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._file)
            return False
        except OSError:
            pass  # Some cluster file systems have no locks.
        return True

    def write(self, text: str) -> None:
        try:
            with open(self._file, "w", encoding="utf-8") as file:
                if self._replaces:
                    file.truncate(0)
                file.write(text)
        except OSError as error:
            say(f"cannot write the report to {self.path}: {error.strerror}")

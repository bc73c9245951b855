"""One GPU's lock, the record of how it was found, and the calls that change and restore it."""

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pynvml

from apex_gpu.services.governor.card import Card, if_supported
from apex_gpu.services.governor.errors import NEEDS_ROOT, Failure, Taken, Unsupported
from apex_gpu.services.governor.folder import write_json
from apex_gpu.services.governor.knobs import CLOCK, POWER, Knob

FORMAT_VERSION = 1
ATTEMPTS, RETRY_SECONDS = 3, 0.1
# After any other error, the change may have been made all the same.
REFUSALS = (pynvml.NVML_ERROR_NO_PERMISSION, pynvml.NVML_ERROR_NOT_SUPPORTED)


class Journal:
    """Its file exists whenever the GPU may differ from how it was found. Use it under the lock."""

    def __init__(self, folder: Path, uuid: str) -> None:
        self.uuid, self._path = uuid, folder / f"{uuid}.journal"
        self._applied: list[int] = []

    def change(self, knob: Knob, level: int) -> None:
        values, is_first = knob.settings[self.uuid], not self._path.exists()
        # The last one too: a kill may come between this record and the change.
        self._applied = [*([] if is_first else self._applied[-1:]), values[level]]
        try:
            card = Card(self.uuid)
            floor = min(card.clocks()) if knob.kind == CLOCK else 0
            self._write(knob)
            if knob.kind == CLOCK:
                pynvml.nvmlDeviceSetGpuLockedClocks(card.handle, floor, values[level])
            else:
                pynvml.nvmlDeviceSetPowerManagementLimit(card.handle, values[level])
                self._check_limit(card, knob)
        except OSError as error:
            raise Failure(f"cannot write {self._path}: {error.strerror}") from error
        except pynvml.NVMLError as error:
            if is_first and error.value in REFUSALS:
                self._path.unlink(missing_ok=True)
                if error.value == pynvml.NVML_ERROR_NOT_SUPPORTED:
                    raise Unsupported from error
                raise Failure(NEEDS_ROOT) from error
            raise Failure(f"NVML would not change a setting ({error})") from error

    def _write(self, knob: Knob) -> None:
        entry = {"knob": knob.kind, "found": knob.settings[self.uuid][0], "applied": self._applied}
        write_json(self._path, {"format_version": FORMAT_VERSION, **entry})

    def _check_limit(self, card: Card, knob: Knob) -> None:
        """A limit that the driver adjusted must not pass for an administrator's, and stay."""
        try:
            if card.has_limit(self._applied[-1]):
                return
            self._applied.append(card.limit_milliwatts())
        except pynvml.NVMLError as error:
            raise Failure(f"NVML would not read back the power limit ({error})") from error
        self._write(knob)
        raise Failure("the GPU did not take the power limit that it was given")

    def restore(self, keep: bool = False) -> bool:
        """Returns whether there was anything to undo. After a Failure the journal stays."""
        if not self._path.exists():
            return False
        kind, found, applied = self._read()
        for attempt in range(1, ATTEMPTS + 1):
            try:
                _put_back(Card(self.uuid), kind, found, applied)
                break
            except pynvml.NVMLError as error:
                if attempt == ATTEMPTS:
                    raise Failure(
                        f"cannot restore {self.uuid} ({error}): run `sudo apex govern --restore`"
                    ) from error
                time.sleep(RETRY_SECONDS)
        if not keep:
            self._path.unlink(missing_ok=True)
        return True

    def _read(self) -> tuple[str, int, list[int]]:
        try:
            entry = json.loads(self._path.read_bytes())
            if entry["format_version"] != FORMAT_VERSION or entry["knob"] not in (CLOCK, POWER):
                raise ValueError
            return entry["knob"], int(entry["found"]), list(map(int, entry["applied"]))
        except (OSError, ValueError, KeyError, TypeError):
            raise Failure(
                f"{self._path} is damaged or from a later release: "
                "check that GPU's clocks and power limit with nvidia-smi, then delete the file"
            ) from None


def _put_back(card: Card, kind: str, found: int, applied: list[int]) -> None:
    if kind == CLOCK:
        with if_supported():
            pynvml.nvmlDeviceResetGpuLockedClocks(card.handle)
        return
    try:
        # Any other limit is an administrator's, and newer than the one that was found.
        is_ours = any(map(card.has_limit, [found, *applied]))
    except pynvml.NVMLError:
        is_ours = True
    if is_ours:
        pynvml.nvmlDeviceSetPowerManagementLimit(card.handle, found)


class Lock:
    """One governor a GPU. It lasts while any process has the descriptor. Raises Taken."""

    def __init__(self, folder: Path, uuid: str) -> None:
        # Closed to other users, who could otherwise hold it.
        self.descriptor = os.open(folder / f"{uuid}.lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise Taken from None

    def close(self) -> None:
        os.close(self.descriptor)


def recover(folder: Path) -> Iterator[tuple[str, Exception | None]]:
    """Undoes what dead governors left. Yields each journal's GPU, and what prevented that."""
    for uuid in sorted(path.stem for path in folder.glob("*.journal")):
        try:
            with closing(Lock(folder, uuid)):
                Journal(folder, uuid).restore()
        except (Taken, Failure) as obstacle:
            yield uuid, obstacle
        else:
            yield uuid, None

"""A governor's figures, in a file for dashboards and exporters in other processes."""

import os
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from msgspec import convert

from apex_gpu.model.snapshot import Governing
from apex_gpu.services.governor.folder import state_folder, write_json
from apex_gpu.support.untrusted_json import BAD_JSON, parse_json

FRESH_SECONDS = 10.0


def _is_fresh(path: Path) -> bool:
    return time.time() - path.stat().st_mtime < FRESH_SECONDS


class StatusFile:
    def __init__(self, folder: Path) -> None:
        self._path = folder / f"{os.urandom(8).hex()}.status"
        for left_behind in folder.glob("*.status*"):
            with suppress(OSError):
                if not _is_fresh(left_behind):
                    left_behind.unlink()

    def publish(self, statuses: list[Governing]) -> None:
        with suppress(OSError):
            write_json(self._path, statuses)

    def remove(self) -> None:
        with suppress(OSError):
            self._path.unlink()


def published(simulated: bool, process_ids: Collection[str]) -> list[Governing]:
    """What live governors say about those processes."""
    statuses: list[Governing] = []
    for path in sorted(state_folder(simulated).glob("*.status")):
        with suppress(OSError, *BAD_JSON):
            if _is_fresh(path):
                statuses += convert(parse_json(path.read_bytes()), list[Governing])
    return [each for each in statuses if not set(each.process_ids).isdisjoint(process_ids)]

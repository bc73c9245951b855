"""Spells out each replay of `graphs` as its kernels, so that a step looks as it did eagerly."""

import re
from collections.abc import Iterator

import numpy as np

from apex_gpu.analysis.markers import BEGINS_REPLAY, REPLAYED, Array
from apex_gpu.ring.layout import KERNELS_IN_PART, MAX_NAMES, Kind

KERNEL_LIST = re.compile(rf"replay((?: [0-9]{{1,4}}){{1,{KERNELS_IN_PART}}})")
LAUNCHES_AT_A_TIME = 1 << 16


def listed_kernels(name: str) -> list[int]:
    """The indices of the names that it lists, if it is such a list."""
    found = KERNEL_LIST.fullmatch(name)
    indices = map(int, found[1].split() if found else ())
    return [index if index < MAX_NAMES else 0 for index in indices]


class Replays:
    def __init__(self) -> None:
        # Every list, after the unnamed kernels that stand in for a list that did not fit.
        self._kernels = np.zeros(KERNELS_IN_PART, np.uint16)
        self._places: dict[int, int] = {}  # by name

    def add_name(self, index: int, name: str) -> None:
        if kernels := listed_kernels(name):
            self._places[index] = len(self._kernels)
            self._kernels = np.concatenate([self._kernels, np.array(kernels, np.uint16)])

    def spelled_out(self, calls: dict[str, Array]) -> Iterator[dict[str, Array]]:
        """The calls in turns of bounded size, with launches for the replays, and with `flags`."""
        is_replay = calls["kind"] == Kind.REPLAY.value
        if not is_replay.any():
            yield calls | {"flags": np.zeros(len(is_replay), np.uint8)}
            return
        counts = np.where(is_replay, calls["amount"].clip(1, KERNELS_IN_PART), 1).astype(np.int64)
        turns = np.cumsum(counts) // LAUNCHES_AT_A_TIME
        for rows in np.split(np.arange(len(counts)), np.flatnonzero(np.diff(turns)) + 1):
            yield self._repeated({name: each[rows] for name, each in calls.items()}, counts[rows])

    def _repeated(self, calls: dict[str, Array], counts: Array) -> dict[str, Array]:
        subjects, inverse = np.unique(calls["subject"], return_inverse=True)
        places = np.array([self._places.get(each, 0) for each in subjects.tolist()])[inverse]
        offsets = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        kernels = self._kernels.take(np.repeat(places, counts) + offsets, mode="clip")
        calls = {name: np.repeat(each, counts) for name, each in calls.items()}
        is_replayed = calls["kind"] == Kind.REPLAY.value
        begins = is_replayed & (offsets == 0) & (calls["object"] == 0)
        return calls | {
            "kind": np.where(is_replayed, Kind.LAUNCH.value, calls["kind"]),
            "subject": np.where(is_replayed, kernels, calls["subject"]),
            "flags": (is_replayed * REPLAYED | begins * BEGINS_REPLAY).astype(np.uint8),
        }

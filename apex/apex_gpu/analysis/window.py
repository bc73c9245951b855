"""A process's latest launches, each with what its thread spent since the one before."""

from collections.abc import Iterator

import numpy as np

from apex_gpu.analysis.markers import (
    AFTER_HOST,
    EARLIER_GRAPH,
    GRAPH,
    REPLAYED,
    SAME_GRAPH,
    Array,
    Sequence,
)
from apex_gpu.ring.layout import Kind

CAPACITY = 163_840
# What stays when the window slides: a step is found only if this holds four of them.
KEPT = 65_536
# Longer than any eager operator takes to dispatch.
PAUSE_SECONDS = 1e-3

SYNC, COPY, ALLOCATION, IDLE, WAITS = COLUMNS = range(5)
_COLUMN_OF_KIND = {Kind.SYNC: SYNC, Kind.COPY: COPY, Kind.ALLOC: ALLOCATION, Kind.FREE: ALLOCATION}


class Window:
    def __init__(self) -> None:
        self.length = 0
        self._tokens = np.empty(CAPACITY, np.uint16)
        self._flags = np.empty(CAPACITY, np.uint8)
        self.times = np.empty(CAPACITY)
        # One row more, for what comes after the last launch.
        self.spent = np.zeros((CAPACITY + 1, len(COLUMNS)), np.float32)
        self._last_end = np.inf
        self._last_graph = np.uint64(0)
        self.first_replay = np.inf  # a position, which is negative once it has left

    @property
    def sequence(self) -> Sequence:
        return Sequence(self._tokens[: self.length], self._flags[: self.length])

    def slide(self) -> None:
        gone = self.length - KEPT
        for column in (self._tokens, self._flags, self.times):
            column[:KEPT] = column[gone : self.length]
        self.spent[: KEPT + 1] = self.spent[gone : self.length + 1]
        self.spent[KEPT + 1 :] = 0
        self.length = KEPT
        self.first_replay -= gone

    def mark_loss(self) -> None:
        """Spoils the step in progress, so that missing records are not taken for a pause."""
        self.spent[self.length, IDLE] = np.nan
        self._last_end = np.inf

    def fill(self, calls: dict[str, Array]) -> Iterator[None]:
        """Adds calls, and yields whenever it is full: the caller must then slide it."""
        is_launch = (calls["kind"] == Kind.LAUNCH.value) | (calls["kind"] == Kind.GRAPH.value)
        launches, start = np.flatnonzero(is_launch), 0
        while start < len(is_launch):
            room = CAPACITY - self.length
            taken, launches = launches[:room], launches[room:]
            end = taken[-1] + 1 if len(launches) else len(is_launch)
            self._append({name: each[start:end] for name, each in calls.items()}, taken - start)
            start = end
            if self.length == CAPACITY:
                yield

    def _append(self, calls: dict[str, Array], launches: Array) -> None:
        def add(column: int, where: Array, amounts: Array) -> None:
            if len(where):
                sums = np.bincount(launches.searchsorted(where), amounts[where])
                self.spent[self.length : self.length + len(sums), column] += sums

        for kind, column in _COLUMN_OF_KIND.items():
            add(column, np.flatnonzero(calls["kind"] == kind.value), calls["seconds"])
        add(WAITS, np.flatnonzero(calls["is_wait"]), calls["is_wait"])
        ends = np.maximum.accumulate(calls["time"] + calls["seconds"])
        pauses = calls["time"] - np.concatenate([[self._last_end], ends[:-1]])
        add(IDLE, np.flatnonzero(pauses > PAUSE_SECONDS), pauses)
        self._last_end = ends[-1]

        new = slice(self.length, self.length + len(launches))
        self._tokens[new] = calls["subject"][launches]
        self.times[new] = calls["time"][launches]
        self._flags[new] = (self.spent[new, WAITS] > 0) * np.uint8(AFTER_HOST)
        self._flags[new] |= calls["flags"][launches]
        if self.first_replay == np.inf and (is_replayed := self._flags[new] & REPLAYED != 0).any():
            self.first_replay = self.length + int(is_replayed.argmax())
        graphs = np.flatnonzero(calls["kind"][launches] == Kind.GRAPH.value)
        if len(graphs):
            self._mark_graphs(self.length + graphs, calls["object"][launches[graphs]])
        self.length = new.stop

    def _mark_graphs(self, positions: Array, handles: Array) -> None:
        before = np.concatenate([[self._last_graph], handles[:-1]])
        self._last_graph = handles[-1]
        self._tokens[positions] = GRAPH
        self._flags[positions[handles == before]] |= SAME_GRAPH
        self._flags[positions[handles < before]] |= EARLIER_GRAPH

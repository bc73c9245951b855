"""Counts and times steps as launches stream by, in bounded memory."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from apex_gpu.analysis.markers import (
    BEGINS_REPLAY,
    GRAPH,
    REPLAYED,
    Array,
    Marker,
    Sequence,
    find_marker,
    is_near,
    looks_like_a_step,
)
from apex_gpu.analysis.window import COLUMNS, IDLE, SYNC, Window

WARM_UP_STEPS = 2
RECENT_STEPS = 128
MOST_PATTERNS = 32
# Rare pauses, such as a checkpoint or a compilation, say nothing about the steady state.
# Rare waits for the GPU do: they pay for the steps in which the host ran ahead.
STALL_FACTOR, STALL_SHARE = 20, 0.05
SEARCH_GROWTH, SEARCH_SECONDS = 1.25, 10.0


@dataclass(frozen=True)
class Usage:
    """Totals over some stretches of the window."""

    seconds: float = 0.0
    stretches: int = 0
    launches: int = 0
    spent: Array = field(default_factory=lambda: np.zeros(len(COLUMNS)))
    token_counts: Counter[int] = field(default_factory=Counter)

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.seconds + other.seconds,
            self.stretches + other.stretches,
            self.launches + other.launches,
            self.spent + other.spent,
            self.token_counts + other.token_counts,
        )


def _latest(earlier: Array, later: Array) -> Array:
    return np.concatenate([earlier, later])[-RECENT_STEPS:]


def _timed_tokens(launches: Sequence) -> Array:
    """A replay is timed whole, like a graph of the program's."""
    replays = np.full(np.count_nonzero(launches.flags & BEGINS_REPLAY), GRAPH, np.uint16)
    return np.concatenate([launches.tokens[launches.flags & REPLAYED == 0], replays])


@dataclass(frozen=True)
class Pattern:
    """Steps of about one length. Times are seconds since the process started."""

    length: int
    count: int = 0
    usage: Usage = field(default_factory=Usage)
    recent_seconds: Array = field(default_factory=lambda: np.empty(0))
    steady_since: float = np.inf
    last_time: float = 0.0
    recent_replayed_shares: Array = field(default_factory=lambda: np.empty(0))
    follows_first_replay: bool = False  # the steps before that were a warm-up

    def followed_by(self, later: "Pattern") -> "Pattern":
        if later.follows_first_replay and not self.follows_first_replay:
            return replace(later, count=self.count + later.count)
        return Pattern(
            later.length,
            self.count + later.count,
            self.usage + later.usage,
            _latest(self.recent_seconds, later.recent_seconds),
            min(self.steady_since, later.steady_since),
            later.last_time,
            _latest(self.recent_replayed_shares, later.recent_replayed_shares),
            self.follows_first_replay,
        )


@dataclass(frozen=True)
class Progress:
    main: Pattern | None  # the one with most launches
    other_count: int
    usage: Usage  # of the main pattern, or of everything if there is none


class StepFinder:
    """With a `horizon`, usage covers that many recent seconds rather than the process's life."""

    def __init__(self, horizon: float | None = None) -> None:
        self._horizon = horizon
        self._window = Window()
        self._markers: tuple[Marker, ...] = ()
        # What has left the window, or is kept there only as context, is settled for good.
        self._settled: list[Pattern] = []
        self._settled_usage = Usage()
        self._settled_length = self._searched_length = 0
        self._searched_time = 0.0

    def mark_loss(self) -> None:
        self._window.mark_loss()

    def add(self, calls: dict[str, Array]) -> None:
        for _ in self._window.fill(calls):
            self._search()
            self._settled = self._patterns()
            if not self._settled:
                self._settled_usage = self._unpatterned_usage()
            self._window.slide()
            self._settled_length = self._searched_length = self._window.length

    def update(self, final: bool) -> Progress:
        """Searches for steps again if that is due."""
        length = self._window.length
        if length > self._searched_length and (
            final
            or length > SEARCH_GROWTH * self._searched_length
            or self._window.times[length - 1] > self._searched_time + SEARCH_SECONDS
        ):
            self._search()
        patterns = self._patterns()
        if not patterns:
            return Progress(None, 0, self._unpatterned_usage())
        main = max(patterns, key=lambda pattern: pattern.count * pattern.length)
        usage = main.usage
        if self._horizon is not None:
            usage = self._measure(self._markers[0], 0).usage if self._markers else Usage()
        if self._markers and is_near(self._markers[0].length, main.length) and usage.stretches:
            usage += self._last_wait(self._markers[0], usage)
        return Progress(main, sum(each.count for each in patterns) - main.count, usage)

    def _last_wait(self, marker: Marker, usage: Usage) -> Usage:
        """A host that ran ahead of the GPU waits for it after the last step."""
        marks, spent = marker.positions(self._window.sequence), np.zeros(len(COLUMNS))
        if len(marks):
            waited = self._window.spent[marks[-1] + 1 : marks[-1] + marker.length + 1, SYNC].sum()
            spent[SYNC] = max(0.0, waited - usage.spent[SYNC] / usage.stretches)
        return Usage(seconds=float(spent[SYNC]), spent=spent)

    def _search(self) -> None:
        sequence = self._window.sequence
        self._searched_length = len(sequence)
        self._searched_time = float(self._window.times[len(sequence) - 1])
        main = find_marker(sequence, self._markers)
        if main is None:
            replays = int(np.count_nonzero(sequence.tokens == GRAPH))
            self._markers = (Marker(GRAPH, len(sequence) // replays),) if replays > 3 else ()
            return
        rest = sequence[self._far_from(main)]
        other = find_marker(rest, self._markers) if len(rest) else None
        # Set-up repeats too, layer by layer.
        is_phase = other and looks_like_a_step(rest, other)
        self._markers = (main, other) if other and is_phase else (main,)

    def _far_from(self, marker: Marker) -> Array:
        """The positions that are more than a step from any marker: other phases."""
        marks = marker.positions(self._window.sequence)
        starts = np.concatenate([[0], marks + marker.length])
        ends = np.concatenate([marks - marker.length, [self._window.length]])
        stretches = zip(starts[starts < ends], ends[starts < ends], strict=True)
        return np.concatenate([np.empty(0, np.int64), *(np.arange(*each) for each in stretches)])

    def _patterns(self) -> list[Pattern]:
        patterns = list(self._settled)
        for index, marker in enumerate(self._markers):
            new = self._measure(marker, self._settled_length, apart_from_main=index > 0)
            if not new.count:
                continue
            alike = [at for at, old in enumerate(patterns) if is_near(new.length, old.length)]
            if alike:
                patterns[alike[0]] = patterns[alike[0]].followed_by(new)
            elif len(patterns) < MOST_PATTERNS:
                patterns.append(new)
        return patterns

    def _measure(self, marker: Marker, start: int, apart_from_main: bool = False) -> Pattern:
        """Counts the markers from `start` on, and measures the steps that they end."""
        window = self._window
        positions = marker.positions(window.sequence)
        if apart_from_main:
            positions = self._apart_from_main(positions, marker)
        first = int(positions.searchsorted(start))
        if first == len(positions):
            return Pattern(marker.length)
        pattern = Pattern(
            marker.length, len(positions) - first, last_time=float(window.times[positions[-1]])
        )
        if not self._settled_length and len(positions) > 2 * WARM_UP_STEPS + 1:
            first = WARM_UP_STEPS + 1
        after_warm_up = int(positions.searchsorted(window.first_replay)) + WARM_UP_STEPS + 1
        if max(first, after_warm_up) + WARM_UP_STEPS < len(positions):
            first = max(first, after_warm_up)
            pattern = replace(pattern, follows_first_replay=True)
        edges = positions[max(first - 1, 0) :]
        if len(edges) < 2:
            return pattern
        seconds = np.diff(window.times[edges])
        is_whole = is_near(np.diff(edges), marker.length) & (seconds >= 0)
        if is_whole.any():
            idle = np.add.reduceat(window.spent[: edges[-1] + 1, IDLE], edges[:-1] + 1)
            is_stall = idle > STALL_FACTOR * np.median(seconds[is_whole])
            is_whole &= ~is_stall | (is_stall.mean() > STALL_SHARE)
        usage, is_whole = self._usage(edges, is_whole)
        return replace(
            pattern,
            usage=usage,
            recent_seconds=seconds[is_whole][-RECENT_STEPS:],
            steady_since=float(window.times[edges[0]]),
            recent_replayed_shares=self._replayed_shares(edges[-RECENT_STEPS - 1 :]),
        )

    def _replayed_shares(self, edges: Array) -> Array:
        is_replayed = self._window.sequence.flags[edges[0] : edges[-1]] & REPLAYED != 0
        counts: Array = np.add.reduceat(is_replayed, edges[:-1] - edges[0], dtype=np.int64)
        return counts / np.diff(edges)

    def _apart_from_main(self, positions: Array, marker: Marker) -> Array:
        """A forward kernel marks evaluation steps, but comes in training steps too."""
        mains = self._markers[0].positions(self._window.sequence)
        is_whole = is_near(np.diff(positions), marker.length)
        holds_no_main = np.diff(mains.searchsorted(positions)) == 0
        return np.extract(is_whole & holds_no_main, positions[:-1])

    def _unpatterned_usage(self) -> Usage:
        start = 0 if self._horizon is not None else max(0, self._settled_length - 1)
        if self._window.length - start < 2:
            return self._settled_usage
        edges = np.unique(np.linspace(start, self._window.length - 1, 64).astype(np.int64))
        usage, _ = self._usage(edges, np.ones(len(edges) - 1, bool))
        return usage if self._horizon is not None else self._settled_usage + usage

    def _usage(self, edges: Array, wanted: Array) -> tuple[Usage, Array]:
        """Sums the wanted stretches between edges that lost no records, and says which they are."""
        window = self._window
        times, lengths = window.times[edges], np.diff(edges)
        inside = slice(edges[0] + 1, edges[-1] + 1)
        spent = np.add.reduceat(window.spent[inside], edges[:-1] - edges[0])
        usable = wanted & np.isfinite(spent).all(axis=1)
        summed = usable
        if self._horizon is not None:
            summed = usable & (times[1:] > times[-1] - self._horizon)
        counts = np.bincount(_timed_tokens(window.sequence[inside][np.repeat(summed, lengths)]))
        tokens = np.flatnonzero(counts)
        usage = Usage(
            float(np.diff(times)[summed].sum()),
            int(summed.sum()),
            int(lengths[summed].sum()),
            spent[summed].sum(axis=0, dtype=np.float64),
            Counter(dict(zip(tokens.tolist(), counts[tokens].tolist(), strict=True))),
        )
        return usage, usable

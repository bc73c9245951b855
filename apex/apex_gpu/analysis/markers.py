"""Finds the launch that marks a step: one that comes once in each repeat of the sequence.

Sequences repeat at several levels (layers, steps, logging intervals, epochs). The step is the
outermost level, unless the level inside it looks like a step itself.
docs/internals/analysis.md has the rule.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]

# A launch's flags: the host waited or copied just before it; it replays the same graph as the last
# replay; it replays one with a lower handle, which in a cycle of graphs happens once a turn.
AFTER_HOST, SAME_GRAPH, EARLIER_GRAPH = 1, 2, 4
# It is a kernel in a graph of the agent's; it is the first there.
REPLAYED, BEGINS_REPLAY = 8, 16
# A launch's token is its name's index. Graphs are all alike, as a server picks one by batch size.
GRAPH = 0xFFFD
# These tokens stand wherever a launch has the flag.
GRAPH_CYCLE, HOST = 0xFFFE, 0xFFFF
FLAG_OF_TOKEN = {GRAPH_CYCLE: EARLIER_GRAPH, HOST: AFTER_HOST}

FEWEST_REPEATS = 3
# Under 2, so that a kernel which skips some steps is not regular.
STRETCH = 1.75
REGULAR_SHARE = 0.75
# A few gaps can be alike by chance, so they must be closer.
FEW_GAPS, FEW_GAPS_STRETCH = 12, 1.1
LEAST_COVERAGE = 0.6
CONTEXT_LAUNCHES = 8
SHORTEST_MODEL = 16
LONGER_THAN_A_LAYER = 100
MANY_REPEATS = 24
LOGGING_KERNELS = 2


@dataclass(frozen=True)
class Sequence:
    tokens: Array  # uint16
    flags: Array  # uint8

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, part: Any) -> "Sequence":
        return Sequence(self.tokens[part], self.flags[part])

    def in_context(self) -> "Sequence":
        """Each token hashed with those before it, for steps in which no kernel comes just once."""
        hashed = self.tokens.astype(np.uint32) + np.uint32(1)
        span = 1
        while span < CONTEXT_LAUNCHES:
            hashed *= np.uint32(0x9E3779B1)
            hashed ^= hashed >> np.uint32(15)
            hashed[span:] += hashed[:-span] * np.uint32(31)
            span *= 2
        return Sequence((hashed % GRAPH).astype(np.uint16), self.flags)

    def positions(self, token: int) -> Array:
        flag = FLAG_OF_TOKEN.get(token)
        return np.flatnonzero(self.flags & flag != 0 if flag else self.tokens == token)


@dataclass(frozen=True)
class Marker:
    token: int
    length: int  # launches from one to the next
    kernels: int = 0  # how many different kernels recur at this spacing
    needs_context: bool = False

    def positions(self, sequence: Sequence) -> Array:
        return (sequence.in_context() if self.needs_context else sequence).positions(self.token)


def is_near(length: Any, usual: Any, stretch: Any = STRETCH) -> Any:
    return (length <= usual * stretch) & (length * stretch >= usual)


def find_marker(sequence: Sequence, known: tuple[Marker, ...] = ()) -> Marker | None:
    """Keeps to a known marker where that is as good, so that no step is counted twice."""
    plain = _choose(sequence, [each.token for each in known if not each.needs_context])
    exactness = _exact_coverage(sequence, plain)
    if exactness > 0.9:
        return plain
    hashed = sequence.in_context()
    other = _choose(hashed, [each.token for each in known if each.needs_context])
    if other is None or _exact_coverage(hashed, other) <= max(exactness, 0.8):
        return plain
    # Where there are plain steps, a much longer pattern is an epoch.
    if plain and looks_like_a_step(sequence, plain) and other.length > 4.5 * plain.length:
        return plain
    return replace(other, needs_context=True)


def looks_like_a_step(sequence: Sequence, marker: Marker) -> bool:
    """A layer is short, and runs without the host's help."""
    return marker.length >= LONGER_THAN_A_LAYER or _is_driven_by_host(sequence, marker)


def _is_driven_by_host(sequence: Sequence, marker: Marker) -> bool:
    flags_of_repeats = np.bitwise_or.reduceat(sequence.flags, marker.positions(sequence))
    return bool(np.mean(flags_of_repeats & (AFTER_HOST | SAME_GRAPH) != 0) >= REGULAR_SHARE)


def _exact_coverage(sequence: Sequence, marker: Marker | None) -> float:
    if marker is None:
        return 0.0
    gaps = np.diff(sequence.positions(marker.token))
    return (int(np.count_nonzero(gaps == marker.length)) + 1) * marker.length / len(sequence)


def _regular_tokens(sequence: Sequence) -> tuple[Array, Array, Array]:
    """Returns the tokens that recur evenly through much of it, with their spacing and a score."""
    order = np.argsort(sequence.tokens, kind="stable")
    flagged = [sequence.positions(token) for token in FLAG_OF_TOKEN]
    stand_ins = np.repeat(np.array(list(FLAG_OF_TOKEN), np.uint16), [len(each) for each in flagged])
    tokens = np.concatenate([sequence.tokens[order], stand_ins])
    recurs = tokens[1:] == tokens[:-1]
    gaps, tokens = np.diff(np.concatenate([order, *flagged]))[recurs], tokens[1:][recurs]
    if not len(gaps):
        return tokens, gaps, gaps
    starts = np.flatnonzero(np.concatenate([[True], tokens[1:] != tokens[:-1]]))
    counts = np.diff(starts, append=len(gaps))
    # One sort puts each token's gaps in order, so that medians and ranges are look-ups.
    keys = np.sort(tokens.astype(np.int64) << 32 | gaps)
    tokens = tokens[starts]
    base = tokens.astype(np.int64) << 32
    medians = keys[starts + counts // 2] - base
    stretch = np.where(counts < FEW_GAPS, FEW_GAPS_STRETCH, STRETCH)
    low = keys.searchsorted(base + np.ceil(medians / stretch).astype(np.int64))
    high = keys.searchsorted(base + (medians * stretch).astype(np.int64), side="right")
    running = np.concatenate([[0], np.cumsum(keys & 0xFFFFFFFF)])
    regular = high - low
    is_regular = (regular >= FEWEST_REPEATS) & (regular >= REGULAR_SHARE * counts)
    coverage = (running[high] - running[low] + medians) * is_regular
    chosen = is_regular & (coverage >= LEAST_COVERAGE * coverage.max())
    return tokens[chosen], medians[chosen], (2 * regular - counts)[chosen]


def _choose(sequence: Sequence, known: list[int]) -> Marker | None:
    tokens, lengths, scores = _regular_tokens(sequence)
    scores = scores + 2 * np.isin(tokens, known) - (tokens > GRAPH)
    step = None
    while len(tokens):
        level = lengths * STRETCH > lengths.max()
        best = np.argmax(np.where(level, scores, -1))
        kernels = int(np.count_nonzero(tokens[level] < HOST))
        inner = Marker(int(tokens[best]), int(lengths[best]), kernels)
        if step is None or _only_groups(sequence, step, inner):
            step = inner
        tokens, lengths, scores = tokens[~level], lengths[~level], scores[~level]
    return step


def _only_groups(sequence: Sequence, outer: Marker, inner: Marker) -> bool:
    """Whether the outer repeat is just a number of steps: a logging interval or an epoch."""
    could_be_a_step = looks_like_a_step(sequence, inner)
    is_a_model = inner.length >= SHORTEST_MODEL or inner.token in (GRAPH, GRAPH_CYCLE)
    if not could_be_a_step and (outer.kernels or not is_a_model):
        return False
    inner_positions, outer_positions = inner.positions(sequence), outer.positions(sequence)
    whole = is_near(np.diff(outer_positions), outer.length)
    repeats = float(np.median(np.diff(inner_positions.searchsorted(outer_positions))[whole]))
    adds_nothing = repeats * inner.length == outer.length
    adds_little = repeats > 2 and outer.kernels <= min(LOGGING_KERNELS, inner.kernels)
    is_an_epoch = repeats >= MANY_REPEATS and _is_driven_by_host(sequence, inner)
    return adds_nothing or adds_little or is_an_epoch

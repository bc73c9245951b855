"""Compares what was chosen from each run's output."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from apex_gpu.job.compare.selection import BLOCK, Selection, open_log

# In characters: what is shown of a line, and how much of that comes before the difference.
EXCERPT, LEAD_IN = 100, 40


@dataclass(frozen=True)
class Difference:
    source: str
    line: int  # among those compared
    expected: str | None  # None: it has fewer lines
    found: str | None


@dataclass(frozen=True)
class OutputVerdict:
    kind: str  # "same", "differs", "unrepeatable" or "nothing compared"
    plain_runs_agree: bool | None
    lines: int  # in one run; a file counts as one
    difference: Difference | None


def compare_outputs(
    plain: Sequence[Selection], apex: Sequence[Selection], stopped_early: bool
) -> OutputVerdict:
    """Jobs that were stopped are compared as far as all of them got."""
    lengths = {}
    for source in plain[0]:
        logs = {run[source] for run in (*plain, *apex)}
        counts = [_count_lines(log, whole_only=stopped_early) for log in logs]
        lengths[source] = min(counts) if stopped_early else max(counts)
    lines = sum(lengths.values())
    if not lines:
        return OutputVerdict("nothing compared", None, 0, None)
    if difference := next(_differences(plain[0], plain[1:], lengths), None):
        return OutputVerdict("unrepeatable", False, lines, difference)
    if difference := next(_differences(plain[0], apex, lengths), None):
        return OutputVerdict("differs", True, lines, difference)
    return OutputVerdict("same", True, lines, None)


def _count_lines(log: Path, whole_only: bool) -> int:
    count, is_open = 0, False
    with log.open("rb") as file:
        while block := file.read(BLOCK):
            count, is_open = count + block.count(b"\n"), not block.endswith(b"\n")
    return count + (is_open and not whole_only)


def _differences(
    reference: Selection, others: Sequence[Selection], lengths: dict[str, int]
) -> Iterator[Difference]:
    for other in others:
        for source, length in lengths.items():
            if reference[source] != other[source]:
                found = _first_difference(source, reference[source], other[source])
                if found and found.line <= length:
                    yield found


def _first_difference(source: str, expected: Path, found: Path) -> Difference | None:
    line, lead_in = 1, ""
    with open_log(expected) as first, open_log(found) as second:
        while any(blocks := (first.read(BLOCK), second.read(BLOCK))):
            is_same = blocks[0] == blocks[1]
            shared = blocks[0] if is_same else os.path.commonprefix(blocks)  # noqa: RUF071
            line += shared.count("\n")
            lead_in = (lead_in + shared[-LEAD_IN:]).rpartition("\n")[2][-LEAD_IN:]
            if not is_same:
                excerpts = (
                    _first_line(lead_in + block[len(shared) :] + file.read(EXCERPT))
                    for block, file in zip(blocks, (first, second), strict=True)
                )
                return Difference(source, line, *excerpts)
    return None


def _first_line(text: str) -> str | None:
    return "".join(text[:EXCERPT].partition("\n")[:2]) or None

"""Chooses what to compare from each run, and compares it."""

import hashlib
import os
import re
import stat
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from apex_gpu.errors import ApexError

STDOUT, STDERR = "stdout", "stderr"
# Longer lines are read in pieces, so that memory stays bounded.
LONGEST_LINE = 1 << 20
# File times move in steps, and a run's writes must fall in a later step than the last run's.
FILE_CLOCK_SECONDS = 0.02

# For each stream or file, where its chosen lines are kept.
Selection = dict[str, Path]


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


def read_lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8", errors="surrogateescape", newline="\n") as file:
        yield from iter(lambda: file.readline(LONGEST_LINE), "")


class Selector:
    """All of stdout, unless patterns or files are given."""

    def __init__(self, patterns: Sequence[str], files: Sequence[Path]) -> None:
        try:
            self.patterns = [re.compile(pattern) for pattern in patterns]
        except (re.error, OverflowError, RecursionError) as error:
            raise ApexError(f"--match is not a regular expression: {error}") from error
        self.files = files
        self.unwritten: set[Path] = set()  # files that some run left as they were, or empty
        self._before: dict[Path, tuple[int, int] | None] = {}
        for file in files:
            if file.exists() and not file.is_file():
                raise ApexError(f"--match-file: {file} is not a regular file")

    def before_run(self) -> None:
        self._before = {file: _version(file) for file in self.files}
        if self.files:
            time.sleep(FILE_CLOCK_SECONDS)

    def select(self, folder: Path) -> Selection:
        """`folder` holds the run's stdout and stderr."""
        if not self.patterns and not self.files:
            return {STDOUT: folder / STDOUT}
        selection = {}
        for stream in (STDOUT, STDERR) if self.patterns else ():
            selection[stream] = kept = folder / f"{stream}.matches"
            with kept.open("w", encoding="utf-8", errors="surrogateescape", newline="\n") as file:
                file.writelines(self._matches(folder / stream))
        for index, file_path in enumerate(self.files):
            selection[f"file {file_path}"] = kept = folder / f"file-{index}"
            # What an earlier run left behind would match whatever this one computed.
            is_fresh = _version(file_path) not in (None, self._before[file_path])
            kept.write_text(f"sha256 {_digest(file_path)}\n" if is_fresh else "")
            if not is_fresh:
                self.unwritten.add(file_path)
        return selection

    def _matches(self, log: Path) -> Iterator[str]:
        for line in read_lines(log):
            for pattern in self.patterns:
                for found in pattern.finditer(line.removesuffix("\n")):
                    if text := " ".join(filter(None, found.groups() or [found[0]])):
                        yield f"{text}\n"


def _version(file: Path) -> tuple[int, int] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    has_content = stat.S_ISREG(status.st_mode) and status.st_size
    return (status.st_ino, status.st_ctime_ns) if has_content else None


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def judge_outputs(
    plain: Sequence[Selection], apex: Sequence[Selection], stopped_early: bool
) -> OutputVerdict:
    """Jobs that were stopped are compared as far as all of them got."""
    runs, lengths = [*plain, *apex], {}
    for source in plain[0]:
        if stopped_early:
            counts = [sum(x.endswith("\n") for x in read_lines(run[source])) for run in runs]
        else:
            counts = [sum(1 for _ in read_lines(run[source])) for run in runs]
        lengths[source] = min(counts) if stopped_early else max(counts)
    lines = sum(lengths.values())
    if not lines:
        return OutputVerdict("nothing compared", None, 0, None)
    if difference := _first_difference(plain[0], plain[1:], lengths):
        return OutputVerdict("unrepeatable", False, lines, difference)
    if difference := _first_difference(plain[0], apex, lengths):
        return OutputVerdict("differs", True, lines, difference)
    return OutputVerdict("same", True, lines, None)


def _first_difference(
    reference: Selection, others: Sequence[Selection], lengths: dict[str, int]
) -> Difference | None:
    for other in others:
        for source, length in lengths.items():
            pairs = zip_longest(read_lines(reference[source]), read_lines(other[source]))
            for number, (expected, found) in zip(range(1, length + 1), pairs, strict=False):
                if expected != found:
                    return Difference(source, number, *_excerpts(expected, found))
    return None


def _excerpts(first: str | None, second: str | None) -> tuple[str | None, str | None]:
    """The same stretch of both lines, starting a little before they part."""
    pairs = enumerate(zip_longest(first or "", second or ""))
    start = max(0, next(index for index, (left, right) in pairs if left != right) - 40)
    return first and first[start : start + 100], second and second[start : start + 100]

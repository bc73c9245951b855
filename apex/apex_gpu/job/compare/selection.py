"""Chooses what to compare from each run."""

import filecmp
import hashlib
import os
import re
import stat
import time
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TextIO

from apex_gpu.errors import ApexError, say

STDOUT, STDERR = "stdout", "stderr"
# Logs are read in blocks, so that memory stays bounded. A longer line is matched in pieces.
BLOCK = 1 << 20
# File times move in steps, and a run's writes must fall in a later step than the last run's.
FILE_CLOCK_SECONDS = 0.02

# For each stream or file, where its chosen lines are kept.
Selection = dict[str, Path]


def open_log(path: Path) -> TextIO:
    return path.open(encoding="utf-8", errors="surrogateescape", newline="\n")


class Selector:
    """All of stdout, unless patterns or files are given."""

    def __init__(self, patterns: Sequence[str], files: Sequence[Path]) -> None:
        try:
            with warnings.catch_warnings(record=True) as doubts:
                self.patterns = [re.compile(pattern) for pattern in patterns]
        except (re.error, OverflowError, RecursionError) as error:
            raise ApexError(f"--match is not a regular expression: {error}") from error
        for doubt in doubts:
            say(f"--match takes Python's syntax, which has no [[:digit:]]: {doubt.message}")
        self.files = files
        self.unwritten: set[Path] = set()  # files that some run left as they were, or empty
        self._first: Selection = {}
        self._before: dict[Path, tuple[int, int] | None] = {}
        for file in files:
            if file.exists() and not file.is_file():
                raise ApexError(f"--match-file: {file} is not a regular file")

    def before_run(self) -> None:
        self._before = {file: _version(file) for file in self.files}
        if self.files:
            time.sleep(FILE_CLOCK_SECONDS)

    def select(self, folder: Path) -> Selection:
        """`folder` holds the run's stdout and stderr. Only what is new and chosen stays on disk."""
        selection = self._choose(folder)
        for source, kept in selection.items():
            if filecmp.cmp(first := self._first.setdefault(source, kept), kept, shallow=False):
                selection[source] = first
        for unwanted in set(folder.iterdir()).difference(selection.values()):
            unwanted.unlink()
        return selection

    def _choose(self, folder: Path) -> Selection:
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
        with open_log(log) as file:
            while block := file.read(BLOCK) + file.readline(BLOCK):
                lines = block.removesuffix("\n").split("\n")
                by_line = zip(*(_find(each, lines) for each in self.patterns), strict=True)
                if found := [*filter(None, chain.from_iterable(chain.from_iterable(by_line)))]:
                    yield "\n".join(found) + "\n"


def _find(pattern: re.Pattern[str], lines: list[str]) -> Iterable[list[str]]:
    """For each line, each match's groups if it has any, else the whole match."""
    found = map(pattern.findall, lines)
    if pattern.groups < 2:
        return found
    return ([" ".join(filter(None, groups)) for groups in matches] for matches in found)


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
        while block := file.read(BLOCK):
            digest.update(block)
    return digest.hexdigest()

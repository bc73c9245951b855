"""The segments that a monitor has finished with, or could not read."""

import os
from collections.abc import Collection, KeysView
from pathlib import Path

from apex_gpu.support.text import counted

MOST_PROBLEMS = 10


class SkippedSegments:
    """With `keeps_problems`, a problem is reported even after its file has gone."""

    def __init__(self, keeps_problems: bool) -> None:
        self._keeps_problems = keeps_problems
        self._files: dict[Path, str | None] = {}  # with the problem, if there is one
        self._past_problems: list[str] = []
        self._past_count = 0

    @property
    def paths(self) -> KeysView[Path]:
        return self._files.keys()

    def add(self, path: Path, error: Exception | None) -> None:
        cause = error.strerror if isinstance(error, OSError) else error
        self._files[path] = f"cannot read {path}: {cause}" if error else None

    def forget_deleted(self, listed: Collection[Path]) -> None:
        for path in self._files.keys() - listed:
            # A listing that failed must not get a process counted twice.
            if not os.path.lexists(path) and (problem := self._files.pop(path)):
                self._keep(problem)

    def _keep(self, problem: str) -> None:
        if self._keeps_problems:
            self._past_problems = [*self._past_problems, problem][:MOST_PROBLEMS]
            self._past_count += 1

    def problems(self) -> list[str]:
        present = list(filter(None, self._files.values()))
        shown = [*self._past_problems, *present][:MOST_PROBLEMS]
        more = self._past_count + len(present) - len(shown)
        return shown + [f"cannot read {counted(more, 'more segment')}"] * bool(more)

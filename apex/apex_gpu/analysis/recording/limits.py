"""The most that a recording can hold. APEX writes no more, so more is refused, not read."""

from collections import Counter

from apex_gpu._reader import lib
from apex_gpu.model.events import Event, GpuReadings, Update
from apex_gpu.ring.folder import MOST_PROCESSES
from apex_gpu.ring.segment import LONGEST_NAME
from apex_gpu.support.text import size

SIZE_CAP = 1 << 30
LARGEST_BLOCK = 32 << 20
# At the level that the writer uses, zlib packs even zeros only 229 to 1.
MOST_PACKING = 256
MOST_GPUS = 1024


class PastLimit(Exception):
    """The message says what the recording has, as in "it has ..."."""


def check_size(file_bytes: int) -> None:
    if file_bytes > SIZE_CAP:
        raise PastLimit(f"{size(file_bytes)}, and the limit is {size(SIZE_CAP)}")


def _at_most(most: int, count: int, what: str) -> None:
    if count > most:
        raise PastLimit(f"more than {most:,} {what}")


class LimitChecker:
    """Counts what the analysis would have to keep of one recording. Raises PastLimit."""

    def __init__(self) -> None:
        self._names, self._characters = Counter[str](), Counter[str]()
        self._live: set[str] = set()
        self._gpus: set[str] = set()

    def add(self, event: Event) -> None:
        if isinstance(event, GpuReadings):
            self._gpus.update(gpu.uuid for gpu in event.gpus)
            _at_most(MOST_GPUS, max(len(self._gpus), len(event.gpus)), "GPUs")
        elif isinstance(event, Update):
            self._add_update(event)

    def _add_update(self, update: Update) -> None:
        key, state, lengths = update.identity.id, update.state, list(map(len, update.new_names))
        (self._live.add if state.alive else self._live.discard)(key)
        self._names[key] += len(lengths)
        self._characters[key] += sum(lengths)
        names = max(self._names[key], len(state.name_launches))
        _at_most(MOST_PROCESSES, len(self._live), "processes at once")
        _at_most(lib.APEX_MAX_NAMES, names, "names in a process")
        _at_most(lib.APEX_NAME_BYTES, self._characters[key], "characters of names in a process")
        _at_most(LONGEST_NAME, max(lengths, default=0), "characters in a name")
        _at_most(lib.APEX_MAX_DEVICES, len(state.gpus), "GPUs in a process")
        _at_most(lib.APEX_MAX_THREADS, len(state.calls), "calls in progress in a process")
        for dag in state.schedule.dags if state.schedule else ():
            _at_most(lib.APEX_MAX_TASKS, max(len(dag.tasks), len(dag.symbols)), "nodes in a graph")
            _at_most(lib.APEX_MAX_EDGES, len(dag.edges), "edges in a graph")

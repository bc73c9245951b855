"""A memory benchmark's result as text."""

from collections.abc import Iterator
from typing import Any

from apex_gpu.bench.contenders import BASELINE
from apex_gpu.bench.memory.turns import Figure, MemoryResult
from apex_gpu.bench.tables import times
from apex_gpu.support.tables import table_lines
from apex_gpu.support.text import duration, size

PEAKS = {
    "pool_peak_held_bytes": "held",
    "peak_compressible_bytes": "compressible",
    "peak_spilled_bytes": "spilled",
}
FEATURES = ("pool", "compress", "l2", "spill")


def _cell(result: MemoryResult, contender: str, figure: Figure | None) -> str:
    if figure is None or figure.seconds is None:
        return "out of memory" if figure else ""
    plain = result.turns[BASELINE].figures.get(figure.name)
    ratio = plain and plain.seconds and contender != BASELINE and plain.seconds / figure.seconds
    text = duration(figure.seconds) + (f" ({times(ratio)})" if ratio else "")
    return f"{text} DIFFERS" if result.differs(figure) else text


def _account(process: dict[str, Any]) -> Iterator[str]:
    yield f"{process['pool_hits']:,} of {process['allocations']:,} allocations from the pool"
    yield from (f"{size(process[key])} {word}" for key, word in PEAKS.items() if process[key])
    for name in FEATURES:
        state = process["features"][name]
        if state["detail"] or state["reason"] not in ("active", "disabled"):
            yield f"{name}: {state['reason']} {state['detail']}".strip()


def memory_lines(result: MemoryResult) -> Iterator[str]:
    yield ""
    yield f"{result.name}: {result.about}"
    turns = result.turns.items()
    rows = [
        [figure, *(_cell(result, name, turn.figures.get(figure)) for name, turn in turns)]
        for figure in dict.fromkeys(figure for _, turn in turns for figure in turn.figures)
    ]
    yield from table_lines(["", *result.turns], rows)
    for name, turn in turns:
        if turn.error:
            yield f"  {name} FAILED: {turn.error}"
        elif turn.process:
            yield f"  {name}: {'; '.join(_account(turn.process))}"

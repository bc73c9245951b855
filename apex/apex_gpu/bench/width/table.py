"""Runs the cases, and gives a line for each as it ends."""

import re
from collections.abc import Iterator
from statistics import median

from apex_gpu.bench.sandbox import Cost, empty_sandbox
from apex_gpu.bench.selection import select
from apex_gpu.bench.width.cases import CASES, Case
from apex_gpu.errors import ApexError
from apex_gpu.support.text import duration, size

GROWTH = 10
LEAD, FIGURES = "{:<22}{:<19}", "{:>9}{:>9}{:>10}"


def measurements(only: str, rounds: int) -> Iterator[str]:
    cases = select(only, CASES, "command", lambda case: re.findall(r"\w+", case.command)[:1])
    yield f"Simulated GPUs and made-up processes; medians of {rounds}, after one run to warm up."
    heading = FIGURES.format("wall", "CPU", "memory")
    yield f"{LEAD.format('', 'small input')}{heading}   x{GROWTH}{heading}"
    for case in cases:
        line = LEAD.format(case.command, f"{case.small:,} {case.unit}" if case.small else "")
        counts = sorted({case.small, GROWTH * case.small})
        try:
            yield line + "      ".join(_figures(measure(case, each, rounds)) for each in counts)
        except ApexError as error:
            yield f"{line}did not run: {error.message}"


def measure(case: Case, count: int, rounds: int) -> Cost:
    with empty_sandbox() as sandbox:
        run = case.prepare(sandbox, count)
        _, *costs = (run() for _ in range(1 + rounds))
    return Cost(*map(median, zip(*costs, strict=True)))


def _figures(cost: Cost) -> str:
    times = map(duration, (cost.wall_seconds, cost.cpu_seconds))
    return FIGURES.format(*times, size(cost.peak_bytes))

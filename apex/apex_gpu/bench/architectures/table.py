"""The architectures' results as text."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import geometric_mean

from apex_gpu.bench.catalog import Program
from apex_gpu.bench.contenders import DEFAULT, FORCED, GRAPHS
from apex_gpu.bench.results import ProgramResult
from apex_gpu.bench.tables import cell, remarks, times
from apex_gpu.support.tables import table_lines
from apex_gpu.support.text import duration, percent

CLEAR_GAIN = 1.3
BITS_HEADING = ["bits", "replayed"]
SPEED_HEADING = [DEFAULT, GRAPHS, "speed-up", "replayed", "warm-up"]

Results = Mapping[str, ProgramResult]


def bits_cells(result: ProgramResult | None) -> list[str]:
    if not result:
        return [""] * len(BITS_HEADING)
    share = result.contenders[FORCED].share_replayed
    return [result.match(FORCED) or "FAILED", cell(share, percent)]


def speed_cells(result: ProgramResult | None) -> list[str]:
    if not result or not (speed_up := result.speed_up(GRAPHS)):
        return ["", "", "FAILED" if result else "", "", ""]
    default, graphs = result.contenders[DEFAULT], result.contenders[GRAPHS]
    return [
        duration(default.median),
        duration(graphs.median),
        times(speed_up),
        cell(graphs.share_replayed, percent),
        cell(graphs.warm_up_seconds, duration),
    ]


def progress_lines(result: ProgramResult) -> Iterator[str]:
    """One measurement, as soon as it is known."""
    is_speed = GRAPHS in result.contenders
    heading, cells = (SPEED_HEADING, speed_cells) if is_speed else (BITS_HEADING, bits_cells)
    pairs = zip(heading, cells(result), strict=True)
    yield f"{result.name}: " + ", ".join(f"{name} {value}" for name, value in pairs if value)
    yield from (f"  {remark}" for remark in remarks(result))


def architecture_lines(
    programs: Sequence[Program], bits: Results, speeds: Results, steps: int
) -> Iterator[str]:
    rows = [
        [
            f"{each.about}{' *' * (each.atomics and each.name in bits)}",
            *bits_cells(bits.get(each.name)),
            *speed_cells(speeds.get(each.name)),
        ]
        for each in programs
    ]
    yield ""
    yield from table_lines(["", *BITS_HEADING, *SPEED_HEADING], rows)
    if bits:
        same = [each for each in bits.values() if each.match(FORCED) == "same"]
        replayed = sum(bool(each.contenders[FORCED].share_replayed) for each in same)
        yield (
            f"  {len(same)} of {len(bits)} have plain's bits after {steps} steps under "
            f"APEX_GRAPHS=always, and {replayed} of those replayed kernels"
        )
    if any(each.atomics and each.name in bits for each in programs):
        yield "  * bits compared with PyTorch's deterministic algorithms, and timed without them"
    if ratios := [ratio for each in speeds.values() if (ratio := each.speed_up(GRAPHS))]:
        yield (
            f"  {sum(ratio >= CLEAR_GAIN for ratio in ratios)} of {len(speeds)} gain "
            f"{CLEAR_GAIN}x or more over `apex run`; the geometric mean is "
            f"{times(geometric_mean(ratios))} and the least {times(min(ratios))}"
        )

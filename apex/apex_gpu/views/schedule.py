"""What `reorder` found, in words and as a drawing."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import median

from apex_gpu._reader import lib
from apex_gpu.analysis.names import short_name
from apex_gpu.errors import ApexError
from apex_gpu.model.snapshot import Process, Snapshot
from apex_gpu.ring.state import Dag
from apex_gpu.support.longest_path import longest_path
from apex_gpu.support.text import clipped, counted, duration, printable
from apex_gpu.views.status import NAME_WIDTH

SHOWN_BARRIERS = 3
HAZARDS = {
    lib.APEX_READ_AFTER_WRITE: "RAW",
    lib.APEX_WRITE_AFTER_READ: "WAR",
    lib.APEX_WRITE_AFTER_WRITE: "WAW",
}


@dataclass(frozen=True)
class CriticalPath:
    tasks: list[int]
    # Estimates from sampled launches. A kernel with no sample counts as the median of the others.
    seconds: float | None
    total_seconds: float | None


def leading_dag(process: Process) -> Dag | None:
    schedule = process.state.schedule
    return schedule.dags[0] if schedule and schedule.dags else None


def critical_path(dag: Dag, process: Process) -> CriticalPath:
    sampled = {each.symbol: each.mean_seconds for each in process.kernels if each.gpu_seconds}
    means = [sampled.get(dag.symbols[task]) for task in dag.tasks]
    known = list(filter(None, means))
    typical = median(known) if known else 1.0
    weights = [mean or typical for mean in means]
    path = longest_path(weights, dag.edges)
    if not known:
        return CriticalPath(path, None, None)
    return CriticalPath(path, sum(weights[task] for task in path), sum(weights))


def reordering(counters: Mapping[str, int]) -> str:
    examined = counters["launches_examined"]
    return (
        f"{counted(counters['launches_reordered'], 'launch')} reordered; the analysis resolved "
        f"{counters['launches_resolved'] / max(examined, 1):.1%} of {examined:,} examined"
    )


def schedule_lines(process: Process) -> Iterator[str]:
    if dag := leading_dag(process):
        yield _dag_line(dag, critical_path(dag, process))
    for each in process.state.schedule.barriers[:SHOWN_BARRIERS] if process.state.schedule else ():
        name = clipped(short_name(each.symbol), NAME_WIDTH) or "an unnamed kernel"
        yield f"barrier: {name}, because {each.reason}"


def _dag_line(dag: Dag, path: CriticalPath) -> str:
    line = f"a {dag.source} of {len(dag.tasks):,} has a critical path of {len(path.tasks):,}"
    if path.seconds and path.total_seconds:
        line += f", {duration(path.seconds)} of {duration(path.total_seconds)} GPU time (estimate)"
    if dag.ordered_seconds and dag.branched_seconds:
        line += (
            f"; it took {duration(dag.ordered_seconds)} in order and "
            f"{duration(dag.branched_seconds)} reordered"
        )
    return line + ", so its plan was dropped" * (dag.outcome == "no_gain")


def busiest_dag_drawing(snapshot: Snapshot) -> str:
    for process in sorted(snapshot.processes, key=lambda each: -each.work):
        if dag := leading_dag(process):
            return dag_drawing(dag, process)
    raise ApexError(
        "no dependencies were recorded: that needs `--enable reorder`, "
        "and batches or graphs that repeat"
    )


def dag_drawing(dag: Dag, process: Process) -> str:
    """In Graphviz's DOT language. Barriers are filled, and the critical path is red."""
    path = critical_path(dag, process)
    steps = set(zip(path.tasks, path.tasks[1:], strict=False))
    title = "SIMULATED: " * process.identity.simulated + _dag_line(dag, path)
    lines = ["digraph step {", f"label={_quoted(title)}; labelloc=t; node [shape=box];"]
    names = [clipped(short_name(symbol), NAME_WIDTH) for symbol in dag.symbols]
    barriers, critical = set(dag.barriers), set(path.tasks)
    for task, symbol in enumerate(dag.tasks):
        style = ", style=filled" * (task in barriers) + ", color=red" * (task in critical)
        lines.append(f"{task} [label={_quoted(f'{task}: {names[symbol]}')}{style}];")
    for earlier, later, hazards in dag.edges:
        label = " ".join(name for bit, name in HAZARDS.items() if hazards & bit)
        style = ", color=red" * ((earlier, later) in steps)
        lines.append(f"{earlier} -> {later} [label={_quoted(label)}{style}];")
    return "\n".join([*lines, "}", ""])


def _quoted(text: str) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return f'"{printable(text).translate(escapes)}"'

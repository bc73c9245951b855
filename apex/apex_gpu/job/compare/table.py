"""A comparison as text."""

from collections.abc import Callable, Iterator

from apex_gpu.job.compare.outputs import OutputVerdict
from apex_gpu.job.compare.result import NO_DIFFERENCE, Comparison, Metric
from apex_gpu.support.intervals import Interval
from apex_gpu.support.tables import table_lines
from apex_gpu.support.text import counted, duration, figure, size


def joules(value: float) -> str:
    return f"{figure(value)} J"


STYLES: dict[str, tuple[str, Callable[[float], str]]] = {
    "wall_seconds": ("wall time", duration),
    "step_seconds": ("step time", duration),
    "gpu_joules": ("GPU energy", joules),
    "step_joules": ("GPU energy a step (estimate)", joules),
    "cpu_seconds": ("CPU time", duration),
    "peak_host_bytes": ("peak host memory", size),
}


def comparison_lines(comparison: Comparison) -> Iterator[str]:
    if comparison.simulated:
        yield "SIMULATED GPU: these figures say nothing about a real one."
    steps = (
        f", the last {counted(comparison.steps, 'step')} of each run" if comparison.steps else ""
    )
    yield f"Means of {counted(comparison.rounds, 'round')}{steps}, with 95% confidence intervals:"
    rows = [_row(name, metric) for name, metric in comparison.metrics.items()]
    yield from table_lines(
        ["", "observed" if comparison.steps else "plain", "APEX", "change"], rows
    )
    yield ""
    yield _speed(next(iter(comparison.metrics.values())))
    if comparison.launches:
        yield f"APEX deferred {comparison.launches_deferred / comparison.launches:.0%} of launches."
    if comparison.launches and comparison.launches_replayed:
        share = comparison.launches_replayed / comparison.launches
        yield f"It replayed {share:.0%} more, in {counted(comparison.calls_replayed, 'call')}."
    yield from _output(comparison.output)
    yield from comparison.notes


def _row(name: str, metric: Metric | None) -> list[str]:
    label, style = STYLES[name]
    if metric is None:
        return [label, "", "", "not measured"]

    def spread(interval: Interval) -> str:
        return f"{style(interval.mean)} ± {style(interval.margin)}"

    change = NO_DIFFERENCE if metric.verdict == NO_DIFFERENCE else f"{metric.ratio.mean - 1:+.1%}"
    bounds = f"({metric.ratio.low - 1:+.1%} to {metric.ratio.high - 1:+.1%})"
    return [label, spread(metric.plain), spread(metric.apex), f"{change} {bounds}"]


def _speed(time: Metric | None) -> str:
    if time is None or time.verdict == NO_DIFFERENCE:
        return f"Speed: {NO_DIFFERENCE}."
    ratio = time.ratio
    word = "faster" if time.verdict == "lower" else "slower"
    bounds = f"{1 / ratio.high:.2f} to {1 / ratio.low:.2f}"
    return f"Speed: {word} under APEX, at {1 / ratio.mean:.2f}x the speed ({bounds})."


def _output(verdict: OutputVerdict) -> Iterator[str]:
    yield {
        "same": f"Output: the same in every run ({counted(verdict.lines, 'line')} compared).",
        "differs": "Output: DIFFERS under APEX, while the plain runs match each other.",
        "unrepeatable": "Output: the plain runs differ from each other, so APEX cannot be judged.",
        "nothing compared": "Output: nothing compared, as it was empty or nothing matched.",
    }[verdict.kind]
    if difference := verdict.difference:
        yield f"  first in {difference.source}, compared line {difference.line}:"
        other = "APEX " if verdict.kind == "differs" else "plain"
        for side, text in (("plain", difference.expected), (other, difference.found)):
            yield f"  {side}  " + ("(nothing)" if text is None else text.removesuffix("\n"))
    if verdict.kind in ("unrepeatable", "nothing compared"):
        yield "  --match REGEX and --match-file PATH choose what is compared."

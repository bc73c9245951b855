"""The benchmarks' results as text."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from apex_gpu.bench.accuracy import Accuracy
from apex_gpu.bench.catalog import LAUNCH_BOUND, START_UP
from apex_gpu.bench.contenders import BASELINE, GRAPHS, NOISE
from apex_gpu.bench.launch import LaunchResult
from apex_gpu.bench.results import ProgramResult, graphs_rivalries, launch_bound_means
from apex_gpu.support.tables import table_lines
from apex_gpu.support.text import clipped, counted, duration, figure, percent, size

WORST_KERNELS = 2

Value = TypeVar("Value")


def cell(value: Value | None, style: Callable[[Value], str]) -> str:
    return "" if value is None else style(value)


def times(ratio: float) -> str:
    return f"{ratio:.2f}x"


def program_lines(result: ProgramResult) -> Iterator[str]:
    counts = [each.launches_per_step for each in result.contenders.values()]
    launches = (
        f", {most:,.0f} launches a step" if (most := max(filter(None, counts), default=0)) else ""
    )
    yield ""
    yield f"{result.name}: {result.about}{launches}"
    heading = ["", "median", "spread", "speed-up", "output", "GPU J", "CPU"]
    heading += ["peak RSS", "start", "1st step", "warm-up", "deferred", "replayed"]
    rows = [
        [
            name,
            duration(measured.median),
            f"{measured.spread:.1%}",
            "" if name == BASELINE else cell(result.speed_up(name), times),
            result.match(name) or "",
            cell(measured.joules_per_step, figure),
            cell(measured.cpu_seconds_per_step, duration),
            cell(measured.peak_host_bytes, size),
            cell(measured.start_seconds, duration),
            cell(measured.first_step_seconds, duration),
            cell(measured.warm_up_seconds, duration),
            cell(measured.share_deferred, percent),
            cell(measured.share_replayed, percent),
        ]
        for name in result.contenders
        if (measured := result.finished(name))
    ]
    yield from table_lines(heading, rows)
    yield from (f"  {remark}" for remark in remarks(result))


def remarks(result: ProgramResult) -> Iterator[str]:
    plain = result.finished(BASELINE)
    for name, measured in result.contenders.items():
        if measured.error:
            yield f"{name} FAILED: {measured.error}"
        elif plain and result.name == START_UP and name not in (BASELINE, NOISE):
            yield f"{name} adds {round(1e3 * (measured.median - plain.median))} ms"
        elif aside := [
            f"{feature}: {state}"
            for feature, state in (measured.features or {}).items()
            if state.split()[0] not in ("active", "disabled", "observing")
        ]:
            yield f"{name} stepped aside ({'; '.join(aside)})"
        reason, _, detail = (measured.features or {}).get(GRAPHS, "").partition(" ")
        if reason == "active" and detail:
            yield f"{name}: {detail}"
        if measured.settled is False:
            yield f"{name}'s step time had not settled when the timing began"
        if result.missed_replay(name):
            yield f"{name} FAILED: it replayed none of the timed steps"
    if result.match(NOISE) in ("first step same", "unrepeatable"):
        yield "two plain runs differ, so only the first step's output can be compared"
    yield from result.notes


def summary_lines(results: Sequence[ProgramResult]) -> Iterator[str]:
    measured = [each for each in results if each.finished(BASELINE) and each.name != START_UP]
    names = list(dict.fromkeys(name for each in measured for name in each.contenders))[1:]
    if len(measured) < 2 or not names:
        return
    marks = {None: "", "same": "", "DIFFERS": "!"}
    rows = [
        [each.name]
        + [cell(each.speed_up(name), times) + marks.get(each.match(name), "?") for name in names]
        for each in measured
    ]
    if means := launch_bound_means(measured):
        total = sum(each.group == LAUNCH_BOUND for each in measured)
        speed, energy = [f"geomean of {total} launch-bound"], ["their GPU joules a step"]
        for mean in map(means.get, names):
            speed.append(_over(mean and times(mean.speed_up), mean and mean.programs, total))
            change = mean and mean.energy_ratio and f"{mean.energy_ratio - 1:+.0%}"
            energy.append(_over(change, mean and mean.energy_programs, total))
        rows += [speed, energy] if any(energy[1:]) else [speed]
    yield ""
    yield "Speed-up. Outputs match plain's unless marked: ! differs, ? plain runs differ too"
    yield from table_lines(["", *names], rows)
    for name, rivalry in graphs_rivalries(measured).items():
        line = f"  {GRAPHS} is {times(rivalry.speed_up)} {name}"
        line += f" over {counted(rivalry.programs, 'program')}"
        if rivalry.warm_up_seconds:
            line += ", with a mean warm-up of "
            line += " against ".join(map(duration, rivalry.warm_up_seconds))
        yield line


def _over(text: object, programs: object, total: int) -> str:
    """A mean that leaves programs out says how many it covers."""
    return "" if not text else f"{text}" if programs == total else f"{text} ({programs})"


def launch_lines(results: dict[str, LaunchResult]) -> Iterator[str]:
    yield ""
    yield "cuLaunchKernel, with the share of launches deferred"
    heading = ["", "median call", "mean call", "sustained", "new arguments", "launch + synchronize"]
    rows = []
    for name, result in results.items():
        if not result.error:
            medians, row = result.medians(), [name]
            for figure_name, pattern in (
                ("median_call", "bursts"),
                ("mean_call", ""),
                ("sustained", "sustained"),
                ("changing", "changing"),
                ("launch_then_synchronize", "synchronized"),
            ):
                share = cell(result.share_deferred.get(pattern), lambda each: f" ({each:.0%})")
                row.append(f"{medians[figure_name] * 1e9:,.0f} ns{share}")
            rows.append(row)
    yield from table_lines(heading, rows)
    yield "  calls are timed in bursts of 256; sustained is the time for each kernel, GPU included;"
    yield "  new arguments is the same with every launch's arguments different"
    for name, result in results.items():
        if result.error:
            yield f"  {name} FAILED: {result.error}"
        elif result.added_mean and result.added_median is not None:
            yield (
                f"  {name} adds {result.added_mean.mean * 1e9:.0f} ± "
                f"{result.added_mean.margin * 1e9:.0f} ns a launch (median "
                f"{result.added_median * 1e9:.0f}) to the driver's own function, within one process"
            )


def accuracy_lines(result: Accuracy) -> Iterator[str]:
    yield ""
    if result.error:
        yield f"{result.program} ({result.contender}) FAILED: {result.error}"
        return
    yield f"{result.program} ({result.contender}): {result.verdict or 'no verdict'}"
    rows = [
        [label, cell(found, style), cell(truth, style), _error(found, truth)]
        for label, found, truth, style in (
            ("steps", result.steps, result.true_steps, figure),
            ("launches a step", result.launches_per_step, result.true_launches_per_step, figure),
            ("GPU busy", result.busy_share, result.true_busy_share, percent),
        )
    ]
    sampled = [kernel for kernel in result.kernels if kernel.error is not None]
    sampled.sort(key=lambda kernel: -abs(kernel.error or 0))
    for kernel in sampled[:WORST_KERNELS]:
        times_taken = kernel.apex_seconds, kernel.profiler_seconds
        shown = [cell(seconds, duration) for seconds in times_taken]
        rows.append([clipped(kernel.name, 40), *shown, _error(*times_taken)])
    yield from table_lines(["", "APEX", "truth", "error"], rows)
    close = sum(abs(kernel.error or 0) <= 0.1 for kernel in sampled)
    yield (
        f"  kernels over 20 µs: {len(result.kernels)}, of which {len(sampled)} sampled and "
        f"{close} within 10% of torch.profiler" + ("; the worst are above" if sampled else "")
    )


def _error(found: float | None, truth: float | None) -> str:
    return f"{found / truth - 1:+.1%}" if found is not None and truth else ""

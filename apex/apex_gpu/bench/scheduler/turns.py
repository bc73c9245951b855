"""One program alone, under `apex run`, and with `reorder`, in turns."""

import time
from collections.abc import Iterator
from dataclasses import replace

from apex_gpu.analysis.names import short_name
from apex_gpu.bench.contenders import BASELINE, CONTENDERS
from apex_gpu.bench.results import Measurement, ProgramResult
from apex_gpu.bench.scheduler.programs import SchedulerProgram, command_for
from apex_gpu.bench.worker_group import WorkerGroup, ask_together, running, timed_turns
from apex_gpu.bench.workspace import Skipped, Workspace
from apex_gpu.support.text import clipped, duration

IN_ORDER, REORDERED = "run", "reorder"
# Step counts are even, as a program may alternate between two inputs.
FIRST_STEPS = 2
WARM_UP_SECONDS = 0.4
UNSETTLED = ("few_launches", "analysing", "no_scheduler")
SHOWN_BARRIERS, NAME_WIDTH = 8, 60


def measure_scheduling(
    program: SchedulerProgram, space: Workspace, rounds: int, seconds: float, warm_up: float
) -> ProgramResult:
    result = ProgramResult(program.name, "scheduler", program.about)
    try:
        command = command_for(program, space)
    except Skipped as why:
        return replace(result, skipped=str(why))
    names = BASELINE, IN_ORDER, REORDERED
    groups = [WorkerGroup(CONTENDERS[name], space, program.name, command) for name in names]
    result.contenders = {group.name: group.measurement for group in groups}
    with running(groups):
        ask_together(groups, "run", steps=FIRST_STEPS)
        steps = result.steps_per_turn = _steps_lasting(groups[0], seconds)
        for group in groups[1:]:
            group.expect_turns_of(seconds)
            if (waited := _warm_up(group, steps, warm_up)) > 2 * WARM_UP_SECONDS:
                result.notes.append(f"{group.name} warmed up for {duration(waited)}")
        for group in timed_turns(groups, rounds):
            _take_turn(group, steps)
    for group in groups:
        group.measurement.counters = dict(group.counted)
    return result


def _steps_lasting(group: WorkerGroup, seconds: float) -> int:
    steps = FIRST_STEPS
    while replies := group.ask("run", steps=steps):
        if replies[0]["seconds"] > seconds / 4:
            return 2 * max(1, round(steps * seconds / replies[0]["seconds"] / 2))
        steps *= 4
    return steps


def _warm_up(group: WorkerGroup, steps: int, longest: float) -> float:
    """Until the analysis is done, and a little longer."""
    start = unsettled = time.monotonic()
    while time.monotonic() < min(unsettled + WARM_UP_SECONDS, start + longest):
        if not group.ask("run", steps=steps):
            break
        if any(state.features["reorder"].reason in UNSETTLED for state in group.shim_states()):
            unsettled = time.monotonic()
    return time.monotonic() - start


def _take_turn(group: WorkerGroup, steps: int) -> None:
    measurement = group.measurement
    measurement.step_seconds += [each["seconds"] / steps for each in group.ask("run", steps=steps)]
    for reply in group.ask("digest", weights=False):
        measurement.digest = (measurement.digest or "") + reply["digest"]
        measurement.finite &= reply["finite"]


def scheduling_lines(result: ProgramResult) -> Iterator[str]:
    yield f"{result.name}: {result.about}"
    for name, each in result.contenders.items():
        if not result.finished(name):
            yield f"  {name:<8} failed: {each.error}"
            continue
        line = f"  {name:<8} {duration(each.median):>9} a step ±{each.spread:<4.0%}"
        if name != BASELINE and (speed_up := result.speed_up(name)):
            line += f" {speed_up:5.2f}x  bits {result.match(name)}; {_shares(each)}"
        yield line
    in_order, reordered = result.finished(IN_ORDER), result.finished(REORDERED)
    if in_order and reordered:
        yield f"  reorder is {in_order.median / reordered.median:.2f}x the order that `run` keeps"
    for process in (result.contenders[REORDERED].report or {}).get("processes", ()):
        states = process["features"]
        yield "  " + ", ".join(
            f"{name}: {' '.join(states[name].values()).strip()}" for name in ("batch", "reorder")
        )
        schedule = process["schedule"] or {"dags": [], "barriers": []}
        for dag in schedule["dags"][:1]:
            times = filter(None, (dag["ordered_seconds"], dag["branched_seconds"]))
            yield (
                f"  a {dag['source']} of {len(dag['tasks'])} with {len(dag['barriers'])} barriers "
                f"has a critical path of {len(process['critical_path']['tasks'])}: "
                f"{dag['outcome']} {' to '.join(map(duration, times))}"
            )
        for barrier in schedule["barriers"][:SHOWN_BARRIERS]:
            name = clipped(short_name(barrier["symbol"]), NAME_WIDTH)
            yield f"  {barrier['count']:>4} barriers: {name}: {barrier['reason']}"
    yield from (f"  {note}" for note in result.notes)


def _shares(measurement: Measurement) -> str:
    counters = measurement.counters or {}
    launches, examined = counters.get("launches"), counters.get("launches_examined")
    shares = [
        f"{counters.get(f'launches_{name}', 0) / whole:.0%} {name}"
        for name, whole in (
            ("batched", launches),
            ("resolved", examined),
            ("reordered", examined and (launches or examined)),
        )
        if whole
    ]
    return ", ".join(shares) or "its own graph"

"""What the dashboard says, on the live screen and with --once alike."""

import shlex
import sys
from collections.abc import Callable, Iterator

from apex_gpu.model.snapshot import IDLE_STEPS, Gpu, Kernel, Process, Snapshot
from apex_gpu.ring.vocabulary import cause_text, reason_text
from apex_gpu.support.text import clipped, counted, duration, figure, percent, size
from apex_gpu.views.dashboard.history import History
from apex_gpu.views.dashboard.sheet import Column, Sheet
from apex_gpu.views.governor import brief_text
from apex_gpu.views.memory import memory_use, memory_warnings, pool_use
from apex_gpu.views.replays import agent_lines, replayed
from apex_gpu.views.schedule import reordering, schedule_lines
from apex_gpu.views.status import STUCK_SECONDS, diagnosis
from apex_gpu.views.summary import time_shares

UNKNOWN = "-"
MOST_KERNELS = 50
LONGEST_JOB = 12
HOW_TO_START = f"""\
No CUDA process is running under APEX. Start one, and it appears here:

    apex run -- python train.py

With no GPU, try the simulator:

    apex run --simulate -- {shlex.quote(sys.executable)} -m apex_gpu.job.demo.program 200000

If the job has APEX_DIR set, give the dashboard the same."""


def shown(value: float | None, style: Callable[[float], str] = figure) -> str:
    return UNKNOWN if value is None else style(value)


def watts(value: float) -> str:
    return f"{value:.0f} W"


def headline(snapshot: Snapshot) -> str:
    gpus = counted(sum(not gpu.mig_parent for gpu in snapshot.gpus), "GPU")
    simulated = "  SIMULATED: not from hardware" * snapshot.simulated
    return f"APEX  {snapshot.processes_text}, {gpus}{simulated}"


def help_lines(snapshot: Snapshot) -> list[str]:
    return [] if snapshot.processes or snapshot.unwatched else HOW_TO_START.splitlines()


def notices(snapshot: Snapshot) -> list[str]:
    stragglers = [f"straggler: rank {each.rank}, {each.evidence}" for each in snapshot.stragglers]
    return [*stragglers, *snapshot.problems, *snapshot.missing_readings]


def governors(snapshot: Snapshot) -> Iterator[str]:
    for status in snapshot.governing:
        indices = ",".join(gpu.number for gpu in snapshot.gpus if gpu.uuid in status.gpus)
        if status.state != "ended":
            yield f"GPU {indices or UNKNOWN} governor: {brief_text(status)}"


def gpu_sheet(snapshot: Snapshot) -> Sheet:
    columns = [
        Column("GPU"),
        Column("Util"),
        Column("Power", 9),
        Column("SM MHz"),
        Column("Mem MHz", spare=1),
        Column("Memory", 11),
        Column("Temp"),
        Column("Throttle", is_text=True),
        Column("Name", is_text=True),
    ]
    return Sheet(columns, [_gpu_row(gpu) for gpu in snapshot.gpus])


def _gpu_row(gpu: Gpu) -> list[str]:
    def scaled(value: float | None, unit: float = 1, digits: int = 0) -> str:
        return shown(value, lambda known: f"{known / unit:.{digits}f}")

    reasons = gpu.throttle_reasons
    return [
        gpu.number,
        shown(gpu.utilization, percent),
        f"{scaled(gpu.power_watts)}/{scaled(gpu.power_limit_watts)} W",
        scaled(gpu.sm_clock_hertz, 1e6),
        scaled(gpu.memory_clock_hertz, 1e6),
        f"{scaled(gpu.memory_used_bytes, 2**30, 1)}/{scaled(gpu.memory_total_bytes, 2**30)} GiB",
        f"{scaled(gpu.temperature_celsius)}°C",
        UNKNOWN if reasons is None else ",".join(map(_short_reason, reasons)) or "no",
        gpu.name or UNKNOWN,
    ]


def _short_reason(reason: str) -> str:
    return reason if reason == "hw_slowdown" else reason.removesuffix("_slowdown")


def process_sheet(history: History) -> Sheet:
    columns = [
        Column("PID"),
        Column("Rank", spare=1),
        Column("GPU", spare=3),
        Column("Launch/s"),
        Column("Deferred", spare=4),
        Column("Step", 7),
        Column("J/step", spare=2),
        Column("Busy", spare=5),
        Column("State", 12, is_text=True),
        Column("Job", is_text=True, spare=6),
        Column("Program", is_text=True),
    ]
    return Sheet(columns, [_process_row(history, each) for each in history.latest.processes])


def _process_row(history: History, process: Process) -> list[str]:
    who, now = process.identity, history.points(process)[-1]
    gpus = [gpu.number for gpu in history.latest.gpus if gpu.uuid in process.state.gpus]
    is_shared = bool(now.step_joules and process.energy and process.energy.shared)
    return [
        str(who.pid),
        "" if who.rank is None else str(who.rank),
        ",".join(gpus),
        shown(now.launch_rate),
        shown(now.deferred_share, percent),
        shown(now.step_seconds, duration),
        shown(now.step_joules) + "*" * is_shared,
        shown(now.busy_share, percent),
        _state(process),
        clipped(who.job, LONGEST_JOB),
        who.program,
    ]


def _state(process: Process) -> str:
    waits = [process.state.queue_age_seconds, *(call.seconds for call in process.state.calls)]
    if max(waits) > max(STUCK_SECONDS, IDLE_STEPS * process.steps.seconds if process.steps else 0):
        return "waiting"
    if process.is_idle:
        return "idle"
    return process.verdict.kind if process.verdict else "running"


def explanation(process: Process) -> Iterator[str]:
    """The most important line comes first, as a small screen shows only the first few."""
    if (now := diagnosis(process)) != "running":
        yield now
    if process.memory:
        yield from memory_warnings(process.memory)
    if process.is_idle:
        return
    if process.verdict:
        yield f"{process.verdict.kind}: {process.verdict.evidence}"
    if process.energy and process.energy.shared:
        yield "* the GPU is shared, and energy is the whole device's"
    if process.verdict:
        yield f"to try: {process.verdict.advice}"
    yield from agent_lines(process)
    if process.time_use:
        yield time_shares(process.time_use)
    if process.memory:
        yield memory_use(process.memory)
    yield from schedule_lines(process)


# From a kernel and its rate, by the heading of the column. Figures go from the largest.
KERNEL_ORDERS: dict[str, Callable[[Kernel, float], float | str]] = {
    "GPU (est.)": lambda kernel, _: -(kernel.gpu_seconds or 0),
    "Mean": lambda kernel, _: -(kernel.mean_seconds or 0),
    "Launches": lambda kernel, _: -kernel.launches,
    "Launch/s": lambda _, rate: -rate,
    "Kernel": lambda kernel, _: kernel.name,
}
DEFAULT_ORDER = next(iter(KERNEL_ORDERS))
SORT_MARK = "▼"


def kernel_sheet(
    history: History, process: Process, order: str = DEFAULT_ORDER, most: int = MOST_KERNELS
) -> Sheet:
    rates, sort_key = history.kernel_rates(process), KERNEL_ORDERS[order]
    kernels = sorted(process.kernels, key=lambda each: sort_key(each, rates.get(each.symbol, 0)))
    total = sum(each.gpu_seconds or 0 for each in kernels)
    rows = [
        [
            shown(each.gpu_seconds / total if each.gpu_seconds else None, percent),
            shown(each.gpu_seconds, duration),
            shown(each.mean_seconds, duration),
            f"{each.launches:,}",
            shown(rates.get(each.symbol)),
            each.name,
        ]
        for each in kernels[:most]
    ]
    columns = [
        Column(
            SORT_MARK * (heading == order) + heading, max(7, len(heading) + 1), heading == "Kernel"
        )
        for heading in KERNEL_ORDERS
    ]
    return Sheet([Column("Share"), *columns], rows)


def service_lines(process: Process) -> Iterator[str]:
    """One for each feature, with those that are not enabled together in the last."""
    features = process.state.features
    for name, feature in features.items():
        if feature.reason == "active":
            yield f"{name:<6} on   {_feature_figures(name, process) or feature.detail}".rstrip()
        elif feature.reason != "disabled":
            yield f"{name:<6} off  {cause_text(feature.reason, feature.detail)}"
    if unused := [name for name, feature in features.items() if feature.reason == "disabled"]:
        yield f"{', '.join(unused):<6} off  {reason_text('disabled')}"


def _feature_figures(feature: str, process: Process) -> str:
    state, counters = process.state, process.state.counters

    def deferred(part: str, whole: str, noun: str) -> str:
        share = (
            f", {counters[part] / max(counters[part], counters[whole]):.1%} deferred"
            if counters[part]
            else ""
        )
        return counted(counters[whole], noun) + share

    if feature == "submit":
        cost = state.deferred_launch_seconds
        each = f" at {duration(cost)} each" if cost else ""
        launches = deferred("launches_deferred", "launches", "launch")
        return f"{launches}{each}; {state.queue_depth:,} queued"
    if feature == "blas":
        return deferred("blas_deferred", "blas_calls", "cuBLAS call")
    if feature == "batch":
        return f"{counted(counters['launches_batched'], 'launch')} in graphs"
    if feature == "reorder":
        return reordering(counters)
    if feature == "graphs":
        return replayed(process)
    if feature == "pool":
        return f"{pool_use(counters)}; {size(counters['pool_held_bytes'])} now"
    if feature == "host":
        code, heap = size(counters["huge_code_bytes"]), size(counters["huge_heap_bytes"])
        return f"huge pages hold {code} of code and {heap} of heap"
    return ""

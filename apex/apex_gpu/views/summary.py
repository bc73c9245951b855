"""The few lines that end `apex run`, and that `apex report` prints."""

from collections import Counter
from collections.abc import Iterator
from statistics import median

from apex_gpu.model.snapshot import Process, Snapshot, TimeUse
from apex_gpu.ring.vocabulary import cause_text, reason_text
from apex_gpu.support.text import clipped, counted, duration, figure, size
from apex_gpu.views.governor import governor_lines
from apex_gpu.views.memory import memory_use, memory_warnings, pool_use
from apex_gpu.views.replays import replay_lines
from apex_gpu.views.schedule import reordering, schedule_lines
from apex_gpu.views.status import NAME_WIDTH, SIMULATED, activity_lines

TOP_KERNELS = 5
SHOWN_PROCESSES = 8
NOTABLE_SHARE = 0.01


def summary_lines(
    snapshot: Snapshot, failed: bool = False, top_kernels: int = TOP_KERNELS
) -> Iterator[str]:
    """A job that `failed` gets its last operations too."""
    if snapshot.simulated:
        yield SIMULATED
    if busiest := snapshot.busiest:
        yield from _launches(snapshot)
        yield from _stepping_aside(snapshot)
        yield from replay_lines(busiest)
        if busiest.state.counters.get("launches_examined"):
            yield reordering(busiest.state.counters)
        yield from schedule_lines(busiest)
        yield from _steps(busiest, name_it=len(snapshot.processes) > 1)
        yield from _memory(snapshot)
        yield from _energy(snapshot)
        for status in snapshot.governing:
            yield from governor_lines(status)
        for each in snapshot.stragglers:
            yield f"straggler: rank {each.rank} on {each.host}, {each.evidence}"
        yield from _kernels(snapshot, top_kernels)
    if dropped := snapshot.records_dropped:
        yield f"{counted(dropped, 'record')} dropped: counts are exact, steps are estimated"
    if failed:
        yield from _endings(snapshot)
    yield from snapshot.missing_readings
    yield from snapshot.problems


def _launches(snapshot: Snapshot) -> Iterator[str]:
    total, processes = snapshot.total, snapshot.processes
    line = f"{counted(total('launches'), 'launch')} in {snapshot.processes_text}"
    if total("launches") and total("launches_replayed"):
        line += f", {total('launches_replayed') / total('launches'):.1%} replayed"
    if total("launches"):
        line += f", {total('launches_deferred') / total('launches'):.1%} deferred"
    if total("launches") and total("launches_batched"):
        line += f", {total('launches_batched') / total('launches'):.1%} batched"
    if total("graph_launches"):
        line += f"; {counted(total('graph_launches'), 'graph replay')}"
    if total("blas_calls"):
        share = total("blas_deferred") / total("blas_calls")
        line += f"; {counted(total('blas_calls'), 'cuBLAS call')}, {share:.1%} deferred"
    allocated = size(total("allocated_bytes"))
    yield f"{line}; {counted(total('allocations'), 'allocation')} ({allocated})"

    costs = {
        "deferred": list(filter(None, (each.state.deferred_launch_seconds for each in processes))),
        "inline": list(filter(None, (each.state.inline_launch_seconds for each in processes))),
    }
    if measured := [f"{duration(median(each))} {way}" for way, each in costs.items() if each]:
        yield f"a launch call took {', '.join(measured)} (median of samples)"


def _stepping_aside(snapshot: Snapshot) -> Iterator[str]:
    inline = Counter(snapshot.unlisted.inline_launches)
    idle: dict[tuple[str, str], dict[str, None]] = {}
    for process in snapshot.processes:
        inline.update(process.state.inline_launches)
        for name, feature in process.state.features.items():
            if feature.reason not in ("active", "disabled", "exiting") and process.work:
                idle.setdefault((feature.reason, feature.detail), {})[name] = None
    for reason, count in inline.most_common():
        if count >= NOTABLE_SHARE * snapshot.total("launches"):
            yield f"{counted(count, 'launch')} ran inline: {reason_text(reason)}"
    for (reason, detail), names in idle.items():
        yield f"{', '.join(names)} stepped aside: {cause_text(reason, detail)}"


def _steps(process: Process, name_it: bool) -> Iterator[str]:
    if name_it and (process.steps or process.verdict):
        yield f"the busiest process is {process.label}"
    if steps := process.steps:
        others = f", and {steps.other_count:,} of another kind" if steps.other_count else ""
        yield (
            f"{counted(steps.count, 'step')} of {counted(steps.launches, 'launch')}, "
            f"{duration(steps.seconds)} each on average{others}"
        )
    if process.time_use and process.verdict:
        yield time_shares(process.time_use)
        yield f"{process.verdict.kind}: {process.verdict.evidence}"
        yield f"to try: {process.verdict.advice}"


def time_shares(use: TimeUse) -> str:
    return (
        f"time in synchronisations {use.sync_share:.0%}, copies {use.copy_share:.0%}, "
        f"allocations {use.allocation_share:.0%}, pauses between calls {use.idle_share:.0%}"
    )


def _memory(snapshot: Snapshot) -> Iterator[str]:
    """Of the process that took most, and of any that is running out."""
    users = [(each.memory, each) for each in snapshot.processes if each.memory]
    users.sort(key=lambda user: (not user[0].out_of_memory, -user[0].peak_bytes))
    for place, (memory, process) in enumerate(users[:SHOWN_PROCESSES]):
        lines = [] if place else [memory_use(memory)]
        if not place and process.state.counters.get("pool_hits"):
            lines.append(f"the pool {pool_use(process.state.counters)}")
        lines += memory_warnings(memory)
        if lines and len(users) > 1:
            lines = [f"{process.label}:", *(f"  {line}" for line in lines)]
        yield from lines


def _energy(snapshot: Snapshot) -> Iterator[str]:
    if energy := snapshot.energy:
        line = f"GPU energy: {figure(energy.joules)} J in {duration(energy.seconds)}"
        if energy.joules_per_step is not None:
            line += f", {figure(energy.joules_per_step)} J a step (estimate)"
        shared = "; the GPU is shared, and this is the whole device's"
        yield line + (shared if energy.shared else "")


def _kernels(snapshot: Snapshot, shown: int) -> Iterator[str]:
    launches: Counter[str] = Counter()
    seconds: dict[str, float] = {}
    names: dict[str, str] = {}
    for kernels in (*(each.kernels for each in snapshot.processes), snapshot.unlisted.kernels):
        for kernel in kernels:
            names.setdefault(kernel.symbol, kernel.name)
            launches[kernel.symbol] += kernel.launches
            if kernel.gpu_seconds is not None:
                seconds[kernel.symbol] = seconds.get(kernel.symbol, 0) + kernel.gpu_seconds
    if launches:
        yield f"{'launches':>11}  {'GPU (est.)':>10}  kernel"
    for symbol in sorted(launches, key=lambda each: (-seconds.get(each, 0), -launches[each]))[
        :shown
    ]:
        time = duration(seconds[symbol]) if symbol in seconds else "-"
        yield f"{launches[symbol]:>11,}  {time:>10}  {clipped(names[symbol], NAME_WIDTH)}"


def _endings(snapshot: Snapshot) -> Iterator[str]:
    def last_call(process: Process) -> float:
        return process.identity.unix_time(process.state.counters.get("last_call_ticks", 0))

    active = sorted((each for each in snapshot.processes if each.last_operations), key=last_call)
    for process in active[-SHOWN_PROCESSES:]:
        yield f"the job failed or was killed; {process.label}:"
        for line in activity_lines(process):
            yield f"  {line}"

"""The few lines that end `apex run`."""

from collections import Counter
from collections.abc import Iterator
from statistics import median

from apex_gpu.ring.vocabulary import reason_text
from apex_gpu.snapshot import Snapshot
from apex_gpu.text import clipped, counted, duration, size

TOP_KERNELS = 5
NAME_WIDTH = 100
NOTABLE_SHARE = 0.01


def summary_lines(snapshot: Snapshot) -> Iterator[str]:
    if snapshot.simulated:
        yield "SIMULATED GPU: these figures come from APEX's simulator, not from hardware"
    if snapshot.processes:
        yield from _launches(snapshot)
        yield from _stepping_aside(snapshot)
        yield from _kernels(snapshot)
    yield from snapshot.problems


def _launches(snapshot: Snapshot) -> Iterator[str]:
    total = snapshot.total
    line = (
        f"{counted(total('launches'), 'launch')} in {counted(len(snapshot.processes), 'process')}"
    )
    if total("launches"):
        line += f", {total('launches_deferred') / total('launches'):.1%} deferred"
    if total("graph_launches"):
        line += f"; {counted(total('graph_launches'), 'graph replay')}"
    if total("blas_calls"):
        share = total("blas_deferred") / total("blas_calls")
        line += f"; {counted(total('blas_calls'), 'cuBLAS call')}, {share:.1%} deferred"
    yield f"{line}; {counted(total('allocations'), 'allocation')} ({size(total('allocated_bytes'))})"

    states = [process.state for process in snapshot.processes]
    costs = {
        "deferred": [
            each.deferred_launch_seconds for each in states if each.deferred_launch_seconds
        ],
        "inline": [each.inline_launch_seconds for each in states if each.inline_launch_seconds],
    }
    if measured := [f"{duration(median(each))} {way}" for way, each in costs.items() if each]:
        yield f"a launch call took {', '.join(measured)} (median of samples)"


def _stepping_aside(snapshot: Snapshot) -> Iterator[str]:
    inline: Counter[str] = Counter()
    idle: dict[tuple[str, str], dict[str, None]] = {}
    for process in snapshot.processes:
        inline.update(process.state.inline_launches)
        for name, feature in process.state.features.items():
            if feature.reason not in ("active", "disabled", "exiting"):
                idle.setdefault((feature.reason, feature.detail), {})[name] = None
    for reason, count in inline.most_common():
        if count >= NOTABLE_SHARE * snapshot.total("launches"):
            yield f"{counted(count, 'launch')} ran inline: {reason_text(reason)}"
    for (reason, detail), names in idle.items():
        yield f"{', '.join(names)} stepped aside: {reason_text(reason)}" + (
            detail and f" ({detail})"
        )


def _kernels(snapshot: Snapshot) -> Iterator[str]:
    launches: Counter[str] = Counter()
    for process in snapshot.processes:
        for kernel in process.kernels:
            launches[kernel.name] += kernel.launches
    if launches:
        yield f"{'launches':>11}  kernel"
    for name, count in launches.most_common(TOP_KERNELS):
        yield f"{count:>11,}  {clipped(name, NAME_WIDTH)}"

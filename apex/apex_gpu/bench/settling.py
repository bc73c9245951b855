"""Warms contenders up until their step time stops changing, and says what that cost them."""

from collections import deque
from collections.abc import Sequence

from apex_gpu.bench.worker_group import WorkerGroup

SLICE_SECONDS = 0.1
# A slice that takes this long is tracing or compiling, which leaves the GPU free.
STALL_SECONDS = 0.4
POLL_SECONDS = 0.01
# Slices are steady if the slowest one's steps take at most so many times the fastest one's.
STEADY_RATIO = 1.8
STEADY_SLICES = 3
# torch.compile is done after a few calls, but APEX acts by the clock: `graphs` must stay steady
# for longer than it waits between two traces.
STEADY_SECONDS, STEADY_SECONDS_WITH_APEX = 0.3, 0.6
STEADY_SECONDS_WITH_GRAPHS, STEADY_SECONDS_BEFORE_REPLAY = 1.0, 3.0
MOST_SLICES = 60

Slice = tuple[int, float]  # steps, and their seconds


def is_steady(slices: Sequence[Slice], seconds: float) -> bool:
    """Whether the latest slices were alike for so long."""
    step_times, covered = [], 0.0
    for steps, taken in reversed(slices):
        step_times.append(taken / steps)
        covered += taken
        if max(step_times) > STEADY_RATIO * min(step_times):
            return False
        if covered >= seconds and len(step_times) >= STEADY_SLICES:
            return True
    return False


def settle(groups: Sequence[WorkerGroup]) -> None:
    """One steps at a time, as APEX judges from what it sees. When it stalls, the next one has the
    GPU, so that their tracing overlaps."""
    waiting = deque(groups)
    stalled: dict[WorkerGroup, int] = {}  # the steps of the slice that each is still in
    while waiting:
        group = waiting.popleft()
        steps = stalled.pop(group, 0)
        if not (steps and group.is_busy_after(POLL_SECONDS)):
            steps = _step_until_stall(group, steps)
        if steps:
            stalled[group] = steps
            waiting.append(group)


def _step_until_stall(group: WorkerGroup, unread_steps: int) -> int:
    """Returns the steps of the slice that stalled, or 0 when there is no more to do."""
    steps = unread_steps
    while True:
        if steps:
            if not (replies := group.receive()):
                return 0
            group.warming.append((steps, max(reply["seconds"] for reply in replies)))
            group.measurement.settled = is_steady(group.warming, _steady_seconds(group))
            if group.measurement.settled or len(group.warming) >= MOST_SLICES:
                return 0
        steps = steps_lasting(group, SLICE_SECONDS) if group.warming else 1
        group.send("run", steps=steps)
        if group.is_busy_after(STALL_SECONDS):
            return steps


def _steady_seconds(group: WorkerGroup) -> float:
    if not group.contender.replays:
        return STEADY_SECONDS_WITH_APEX if group.contender.apex else STEADY_SECONDS
    has_replayed = group.shim_counters()["calls_replayed"]
    return STEADY_SECONDS_WITH_GRAPHS if has_replayed else STEADY_SECONDS_BEFORE_REPLAY


def steps_lasting(group: WorkerGroup, seconds: float) -> int:
    """At the speed of its latest slice."""
    steps, taken = group.warming[-1]
    return max(1, round(seconds * steps / taken))


def record_warm_up(group: WorkerGroup) -> None:
    """The time that its first steps took beyond what they would at the timed rounds' speed."""
    measured = group.measurement
    if group.warming and measured.step_seconds:
        slices = [(1, measured.first_step_seconds or 0.0), *group.warming]
        lost = sum(seconds - steps * measured.median for steps, seconds in slices)
        measured.warm_up_seconds = max(0.0, lost)

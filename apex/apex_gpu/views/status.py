"""What each process is doing now: the view for a job that hangs."""

from collections.abc import Iterator

from apex_gpu.model.snapshot import Process, Snapshot
from apex_gpu.ring.vocabulary import reason_text
from apex_gpu.support.text import clipped, counted, duration
from apex_gpu.views.replays import replay_lines

SHOWN_OPERATIONS = 6
NAME_WIDTH = 100
STUCK_SECONDS = 1.0
SIMULATED = "SIMULATED GPU: these figures come from APEX's simulator, not from hardware"


def status_lines(snapshot: Snapshot) -> Iterator[str]:
    if snapshot.simulated:
        yield SIMULATED
    for process in snapshot.processes:
        yield f"{process.label}: {diagnosis(process)}"
        yield f"  {'; '.join([counted(process.work, 'launch'), *_features(process)])}"
        for line in (*replay_lines(process), *activity_lines(process)):
            yield f"  {line}"
    yield from snapshot.problems


def _features(process: Process) -> Iterator[str]:
    by_reason: dict[str, list[str]] = {}
    for name, feature in process.state.features.items():
        if feature.reason != "disabled":
            by_reason.setdefault(feature.reason, []).append(name)
    for reason, names in by_reason.items():
        state = "on" if reason == "active" else f"off ({reason_text(reason)})"
        yield f"{', '.join(names)} {state}"


def activity_lines(process: Process) -> Iterator[str]:
    state = process.state
    queued = counted(state.queue_depth, "operation")
    if state.queue_depth and state.alive:
        yield f"APEX holds {queued}, the oldest for {duration(state.queue_age_seconds)}"
    elif state.queue_depth:
        yield f"APEX held {queued}"
    elif state.alive:
        yield "APEX holds none of its work"
    for call in state.calls:
        if state.alive:
            yield f"thread {call.tid} has been in {call.function} for {duration(call.seconds)}"
        else:
            yield f"thread {call.tid} was in {call.function}"
    operations = process.last_operations[-SHOWN_OPERATIONS:]
    if operations:
        yield "last operations, oldest first:"
    for each in operations:
        when = f"{duration(each.seconds_ago):>8} ago  " if state.alive else ""
        notes = " (deferred)" * each.deferred + " (failed)" * each.failed
        yield f"  {when}{each.kind:<7}{clipped(each.name, NAME_WIDTH)}{notes}"


def diagnosis(process: Process) -> str:
    state = process.state
    if not state.alive:
        return "ended"
    longest = max(state.calls, key=lambda call: call.seconds, default=None)
    if longest and longest.seconds >= STUCK_SECONDS:
        waiting = f"waiting in {longest.function} for {duration(longest.seconds)}"
        if state.queue_depth and state.queue_age_seconds >= STUCK_SECONDS:
            return f"{waiting}; the driver is not taking APEX's queued work"
        return f"{waiting}; the driver has all its work, so look at the GPU or at other ranks"
    if state.queue_depth and state.queue_age_seconds >= STUCK_SECONDS:
        return f"APEX's queue has not moved for {duration(state.queue_age_seconds)}"
    quiet = process.seconds_since_last_call
    if not state.calls and quiet is not None and quiet >= STUCK_SECONDS:
        return f"no driver call for {duration(quiet)}: it is idle, or busy outside CUDA"
    return "running"

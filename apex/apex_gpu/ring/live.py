"""Finds the processes that `apex off` means."""

from contextlib import suppress

from apex_gpu.errors import ApexError
from apex_gpu.ring.folder import users_segment_paths
from apex_gpu.ring.pids import own_pid_namespace
from apex_gpu.ring.segment import Segment, SegmentError
from apex_gpu.support.process_tree import ProcessTree


def live_segments() -> list[Segment]:
    segments = []
    for path in users_segment_paths(all_users=False):
        with suppress(SegmentError, OSError):
            segments.append(Segment(path))
    return [segment for segment in segments if segment.is_alive()]


def select_by_pid(segments: list[Segment], pid: int) -> list[Segment]:
    """Failing a match here, takes `pid` as that of a process in a namespace out of sight."""
    family = {pid, *(process.pid for process in ProcessTree(pid).processes)}
    namespace = own_pid_namespace()
    visible = [
        each
        for each in segments
        if each.identity.pid_namespace == namespace or each.identity.inner_pid
    ]
    if chosen := [each for each in visible if each.identity.pid in family]:
        return chosen
    chosen = [each for each in segments if each.identity.pid == pid]
    if len(chosen) > 1:
        raise ApexError(f"several containers have a pid {pid}: run `apex off` inside the right one")
    return chosen

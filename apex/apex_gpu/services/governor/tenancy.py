"""Whether a job has its GPUs to itself. A segment says what its writer likes, so /proc decides."""

import os
from collections.abc import Collection, Sequence

from apex_gpu.ring.pids import is_process, own_pid_namespace
from apex_gpu.ring.state import Identity

# PROC_PID_INIT_INO in the kernel's headers.
HOST_PID_NAMESPACE = 0xEFFFFFFC


def is_in_container() -> bool:
    return own_pid_namespace() != HOST_PID_NAMESPACE


def _is_process(pid: int, who: Identity) -> bool:
    """`who.uid` is the owner of the segment's file, which no user can forge."""
    return is_process(pid, who.inner_pid or who.pid, who.pid_namespace, who.uid)


def has_other_processes(
    listed: Collection[int], members: Sequence[Identity], working: Sequence[Identity]
) -> bool:
    """`listed` are NVML's pids on the job's GPUs, and `working` the members that ran kernels."""
    owners = [next((who for who in members if _is_process(pid, who)), None) for pid in listed]
    # In a container NVML may give the host's pids, which can only be counted. That takes the
    # segment's word for it, so it is good for this user's own processes alone.
    unmatched = [who for who in working if who not in owners and who.uid == os.geteuid()]
    return owners.count(None) > (len(unmatched) if is_in_container() else 0)

"""Whether a process has a GPU to itself, as far as NVML can tell. It only ever reads."""

from contextlib import suppress
from enum import IntEnum

import pynvml

from apex_gpu._reader import lib
from apex_gpu.analysis.nvml import memory_info

# More than this in use that no listed process owns may be another container's.
UNOWNED_BYTES = 256 << 20


class Sharing(IntEnum):
    UNKNOWN = 0
    ALONE = lib.APEX_SHARING_NONE
    SHARED = lib.APEX_SHARING_OTHERS


def read_sharing(uuid: str) -> Sharing:
    """For a process that has a context on that GPU. NVML must have been started.

    Processes are counted and not named, since NVML's pids may be another namespace's.
    """
    try:
        handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
        before = memory_info(handle).used
        processes = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
        used = min(before, memory_info(handle).used)
    except pynvml.NVMLError:
        return Sharing.UNKNOWN
    pids = {process.pid for process in processes}
    with suppress(pynvml.NVMLError):
        drawing = pynvml.nvmlDeviceGetGraphicsRunningProcesses(handle)
        pids.update(process.pid for process in drawing)
    if len(processes) > 1 or len(pids) > 1:
        return Sharing.SHARED
    owned = processes[0].usedGpuMemory if processes else None
    return Sharing.UNKNOWN if owned is None or used - owned > UNOWNED_BYTES else Sharing.ALONE

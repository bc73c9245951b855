"""What `apex_gpu.summary()` prints. It reads shared memory alone, and makes no CUDA call."""

import os
from dataclasses import replace

from apex_gpu._reader import lib
from apex_gpu.paths import SHIM
from apex_gpu.ring.live import live_segments, select_by_pid
from apex_gpu.services.monitor import RECENT_SECONDS, Monitor
from apex_gpu.support.text import printable
from apex_gpu.views.summary import summary_lines

NOT_UNDER_APEX = (
    "This process is not under APEX. Start it with `apex run -- CMD`, or run "
    "`apex kernel install` and choose that kernel in Jupyter."
)
NO_CUDA_YET = "APEX has seen no CUDA here yet. If you have used the GPU, try `apex doctor`."
SCOPE = (
    f"counts are since the start; steps and times are from the last {lib.APEX_RING_RECORDS:,} "
    f"calls, and shares of time from at most {RECENT_SECONDS:.0f} s of them"
)


def own_summary_lines() -> list[str]:
    with Monitor(read_gpus=False) as monitor:
        everything = monitor.final_snapshot()
    family = _family_ids()
    ours = [each for each in everything.processes if each.identity.id in family]
    if ours:
        lines = [*summary_lines(replace(everything, processes=ours, stragglers=[], governing=[]))]
        lines.append(SCOPE)
    else:
        is_preloaded = SHIM.name in os.environ.get("LD_PRELOAD", "")
        lines = [NO_CUDA_YET if is_preloaded else NOT_UNDER_APEX, *everything.problems]
    return [printable(line) for line in lines]


def _family_ids() -> set[str]:
    segments = live_segments()
    for segment in segments:
        segment.close()
    # The same pid in another container is another process.
    namespace = os.stat("/proc/self/ns/pid").st_ino
    local = [each for each in segments if each.identity.pid_namespace == namespace]
    return {each.identity.id for each in select_by_pid(local, os.getpid())}

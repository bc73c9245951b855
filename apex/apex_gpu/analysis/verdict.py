"""Says in plain words what holds a process back."""

from apex_gpu.model.snapshot import TimeUse, Verdict
from apex_gpu.ring.state import State
from apex_gpu.support.text import duration, figure

FEWEST_LAUNCHES, FEWEST_SECONDS = 200, 1.0
GPU_BOUND_SHARE = 0.8
INPUT_BOUND_SHARE = 0.4
WAITING_SHARE = 0.25
FREQUENT_WAITING_SHARE, FEW_LAUNCHES_A_WAIT = 0.15, 20
TAKING_TURNS_BUSY_SHARE = 0.5
# An idle GPU answers a wait in microseconds.
LONG_WAIT_SECONDS = 200e-6


def find_verdict(use: TimeUse, utilization: float | None, state: State) -> Verdict | None:
    """NVML's `utilization` stands in where no kernel was timed, as in graph replays."""
    if use.launches < FEWEST_LAUNCHES and use.seconds < FEWEST_SECONDS:
        return None
    busy = utilization if use.gpu_busy_share is None else use.gpu_busy_share
    source = "NVML's utilisation" if use.gpu_busy_share is None else "estimate"
    gpu = "GPU time is unknown" if busy is None else f"GPU busy {busy:.0%} ({source})"
    waiting = use.sync_share + use.copy_share
    waits_are_long = waiting * use.seconds > LONG_WAIT_SECONDS * use.waits
    launches_a_wait = use.launches / use.waits if use.waits else float("inf")

    if (busy or 0) >= GPU_BOUND_SHARE or (
        busy is None and waits_are_long and use.sync_share >= GPU_BOUND_SHARE
    ):
        return Verdict(
            "GPU-bound",
            f"{gpu}, and the host waits for it {min(waiting, 1):.0%} of the time",
            "APEX cannot speed this up; start with the top kernels, lower precision or fusion",
        )
    if use.idle_share >= INPUT_BOUND_SHARE:
        return Verdict(
            "waiting for input",
            f"{gpu}; {use.idle_share:.0%} of the time passes in pauses with no driver call",
            "look at data loading and other CPU work: more loader workers, prefetching, caching",
        )
    if use.allocation_share >= WAITING_SHARE:
        return Verdict(
            "sync-bound",
            f"{gpu}; allocating and freeing take {use.allocation_share:.0%} of the time",
            "reuse buffers or use a memory pool, and keep empty_cache() out of the loop",
        )
    waits_often = launches_a_wait <= FEW_LAUNCHES_A_WAIT and waiting >= FREQUENT_WAITING_SHARE
    takes_turns = waiting >= WAITING_SHARE and (busy or 0) >= TAKING_TURNS_BUSY_SHARE
    if use.waits and (waits_often or takes_turns or use.copy_share >= INPUT_BOUND_SHARE):
        return Verdict(
            "sync-bound",
            f"{gpu}; synchronising and copying take {min(waiting, 1):.0%} of the time, "
            f"once in {figure(launches_a_wait)} launches",
            "take .item(), .cpu(), prints and synchronize() out of the loop; "
            "copy from pinned memory with non_blocking=True",
        )
    has_replays = state.counters.get("launches_replayed")
    issues = "launches or replays a kernel" if has_replays else "issues a launch"
    return Verdict(
        "launch-bound",
        f"{gpu}; the host {issues} every {duration(use.seconds / use.launches)}",
        _launch_advice(state),
    )


def _launch_advice(state: State) -> str:
    graphs, counters = state.features.get("graphs"), state.counters
    is_eager_pytorch = counters.get("peak_tensor_bytes") and not counters.get("graph_launches")
    if is_eager_pytorch and graphs and graphs.reason == "disabled":
        return "`--enable graphs` replays PyTorch's repeating calls, with no change to the code"
    if counters.get("launches_replayed"):
        return "larger batches, or less Python between the calls that are replayed"
    return "larger batches, CUDA graphs or torch.compile give the GPU more to do for each launch"

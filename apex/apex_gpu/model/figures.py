"""The public figures, from which the report, the metrics and the dashboard all read.

Users' scripts, queries and alerts depend on the keys, names and labels, so those are only ever
added to. What is not listed here is not published.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Generic, TypeVar

from apex_gpu.model.snapshot import THROTTLE_REASONS, Governing, Gpu, Process
from apex_gpu.support.text import clipped, printable

MOST_KERNELS = 10
LONGEST_KERNEL_LABEL = 120

Subject = TypeVar("Subject")


@dataclass(frozen=True)
class Figure(Generic[Subject]):
    """`read` gives a value, or with `labels` a mapping from their values. None is unknown."""

    read: Callable[[Subject], Any]
    metric: str = ""  # a counter if it ends in `_total`, else a gauge
    help: str = ""
    labels: tuple[str, ...] = ()
    key: str = ""  # in the report's entry for a process
    summed: bool = False  # the report also has its total over the job


def _field(path: str, metric: str = "", help: str = "", *labels: str) -> Figure[Process]:
    return Figure(attrgetter(path), metric, help, labels, key=path.rpartition(".")[2])


def _counter(key: str, metric: str = "", help: str = "", summed: bool = False) -> Figure[Process]:
    return Figure(lambda each: each.state.counters.get(key), metric, help, (), key, summed)


def _seconds(counter: str) -> Callable[[Process], float]:
    return lambda each: each.identity.seconds(each.state.counters.get(counter, 0))


def _steady(part: str, field: str) -> Callable[[Process], Any]:
    """A figure about the work in progress, which goes when the process stops working."""
    return lambda each: None if each.is_idle else getattr(getattr(each, part), field, None)


def _by_kernel(field: str) -> Callable[[Process], dict[str, Any]]:
    def read(process: Process) -> dict[str, Any]:
        values = {}
        for kernel in process.kernels[:MOST_KERNELS]:
            label = clipped(printable(kernel.name), LONGEST_KERNEL_LABEL)
            # Templates often differ only at the end that was cut off.
            if label != kernel.name:
                label += f" #{zlib.crc32(kernel.symbol.encode()):08x}"
            values[label] = getattr(kernel, field)
        return values

    return read


def _process_info(process: Process) -> dict[tuple[object, ...], float]:
    who = process.identity
    return {(who.program, who.uid, who.world_size, who.simulated): 1}


def _oldest_call(process: Process) -> dict[str, float]:
    calls = sorted(process.state.calls, key=lambda call: call.seconds)
    return {call.function: call.seconds for call in calls[-1:]}


def _throttling(gpu: Gpu) -> dict[str, float] | None:
    if gpu.throttle_reasons is None:
        return None
    return {reason: reason in gpu.throttle_reasons for reason in THROTTLE_REASONS.values()}


def _setting(knob: str, unit: float) -> Callable[[Governing], float | None]:
    def read(status: Governing) -> float | None:
        setting = status.settings.get(status.gpus[0])
        return setting * unit if setting and status.knob == knob and not status.dry_run else None

    return read


STEP_SECONDS = _steady("steps", "seconds")
STEP_JOULES = _steady("energy", "joules_per_step")
BUSY_SHARE = _steady("time_use", "gpu_busy_share")
VERDICT = _steady("verdict", "kind")

# These are in the report alone.
_IDENTITY = """id pid pid_namespace uid program host job run rank world_size driver_version
    simulated start_ticks start_unix_ns ticks_per_second inner_pid"""
_STATE = """ticks alive switched_off gpus deferred_launch_seconds inline_launch_seconds features
    calls schedule"""
_ANALYSIS = "kernels steps time_use verdict energy last_operations memory"
_SUMMED = "launches_batched launches_reordered launches_examined launches_resolved"
_COUNTERS = """frees allocation_ticks peak_live_bytes copies copy_ticks syncs sync_ticks drains
    drain_ticks huge_code_bytes huge_heap_bytes devices_used last_call_ticks device_bytes
    pool_misses pool_peak_held_bytes pool_devices pool_ahead pool_ahead_hits
    tensor_bytes peak_tensor_bytes tensor_reserved_bytes l2_window_bytes plans_refused
    compressible_bytes spilled_bytes peak_compressible_bytes peak_spilled_bytes
    oom_ticks oom_requested_bytes oom_live_bytes oom_free_bytes oom_tensor_bytes"""

# fmt: off
PROCESS_FIGURES: list[Figure[Process]] = [
    *(_field(f"identity.{key}") for key in _IDENTITY.split()),
    Figure(_process_info, "apex_process_info", "A live process under APEX.",
           ("program", "uid", "world_size", "simulated")),
    Figure(lambda each: dict.fromkeys(each.state.gpus, 1), "apex_process_gpu_info",
           "A GPU on which the process has run a kernel.", ("uuid",)),
    _counter("launches", "apex_launches_total", "Kernel launches.", summed=True),
    _counter("launches_deferred", "apex_launches_deferred_total",
             "Launches handed to the submit thread.", summed=True),
    *(_counter(key, summed=True) for key in _SUMMED.split()),
    _field("state.inline_launches", "apex_launches_inline_total",
           "Launches that were neither deferred nor replayed, by reason.", "reason"),
    _counter("graph_launches", "apex_graph_launches_total",
             "Replays of the program's own CUDA graphs.", summed=True),
    _counter("calls_replayed", "apex_calls_replayed_total",
             "PyTorch calls that the graphs feature replayed.", summed=True),
    _counter("launches_replayed", "apex_launches_replayed_total",
             "Kernels that ran in those replays.", summed=True),
    _counter("blas_calls", "apex_blas_calls_total", "cuBLAS calls.", summed=True),
    _counter("blas_deferred", "apex_blas_deferred_total",
             "cuBLAS calls handed to the submit thread.", summed=True),
    _counter("allocations", "apex_allocations_total", "Allocations from the driver.", summed=True),
    _counter("allocated_bytes", "apex_allocated_bytes_total",
             "Bytes in those allocations.", summed=True),
    _counter("live_bytes", "apex_memory_live_bytes", "Device memory allocated, not freed."),
    _counter("oom_count", "apex_out_of_memory_total", "Allocations refused for room."),
    _counter("pool_hits", "apex_pool_hits_total", "Allocations that the pool served.", summed=True),
    _counter("pool_held_bytes", "apex_pool_held_bytes", "Device memory that the pool holds."),
    *map(_counter, _COUNTERS.split()),
    Figure(_seconds("allocation_ticks"), "apex_allocation_seconds_total",
           "Time that threads spent allocating and freeing."),
    Figure(_seconds("sync_ticks"), "apex_sync_seconds_total",
           "Time that threads spent in synchronisations."),
    Figure(_seconds("copy_ticks"), "apex_copy_seconds_total", "Time that threads spent in copies."),
    Figure(STEP_SECONDS, "apex_step_duration_seconds", "Mean time of a step."),
    Figure(lambda each: each.energy and {each.energy.shared: STEP_JOULES(each)},
           "apex_step_energy_joules",
           "Estimate of the whole GPU's energy in one step; shared says if others use that GPU.",
           ("shared",)),
    Figure(BUSY_SHARE, "apex_busy_ratio",
           "Estimate of the share of time in which the GPU runs this process's kernels."),
    Figure(_steady("time_use", "gpu_compute_share"), "apex_compute_ratio",
           "The same estimate without NCCL's kernels, which wait for other ranks."),
    Figure(_steady("time_use", "idle_share"), "apex_pause_ratio",
           "Share of time in pauses of over a millisecond between driver calls."),
    Figure(lambda each: VERDICT(each) and {VERDICT(each): 1}, "apex_verdict_info",
           "What holds the process back.", ("verdict",)),
    Figure(_by_kernel("launches"), "apex_kernel_launches_total",
           f"Launches of each of the process's top {MOST_KERNELS} kernels.", ("kernel",)),
    # A total would be no counter: it falls whenever new samples lower the mean.
    Figure(_by_kernel("mean_seconds"), "apex_kernel_duration_seconds",
           "Mean GPU time of those kernels' sampled launches.", ("kernel",)),
    Figure(_oldest_call, "apex_driver_call_age_seconds",
           "Age of the oldest driver call that has not returned.", ("function",)),
    _field("state.queue_depth", "apex_queue_operations",
           "Operations that APEX has not yet passed to the driver."),
    _field("state.queue_age_seconds", "apex_queue_age_seconds",
           "Age of the oldest of those operations."),
    Figure(lambda each: {(name, state.reason): 1 for name, state in each.state.features.items()},
           "apex_feature_info", "The state of each feature: active, or the reason that it is not.",
           ("feature", "state")),
    _field("state.records_dropped", "apex_records_dropped_total",
           "Records that this exporter did not read in time; steps are then estimated."),
    *(_field(f"state.{key}") for key in _STATE.split()),
    *map(_field, _ANALYSIS.split()),
]

GPU_FIGURES: list[Figure[Gpu]] = [
    Figure(lambda gpu: {(gpu.name or "", gpu.simulated): 1}, "apex_gpu_info",
           "A GPU or MIG instance that NVML lists.", ("name", "simulated")),
    Figure(lambda gpu: {(gpu.mig_index, gpu.mig_parent): 1} if gpu.mig_parent else None,
           "apex_gpu_mig_info", "A MIG instance: its number on its GPU, and that GPU's UUID.",
           ("mig", "parent")),
    Figure(lambda gpu: gpu.energy_joules, "apex_gpu_energy_joules_total",
           "The whole GPU's energy since the driver was loaded."),
    Figure(lambda gpu: gpu.power_watts, "apex_gpu_power_watts", "Power draw."),
    Figure(lambda gpu: gpu.power_limit_watts, "apex_gpu_power_limit_watts",
           "Enforced power limit."),
    Figure(lambda gpu: {"sm": gpu.sm_clock_hertz, "memory": gpu.memory_clock_hertz},
           "apex_gpu_clock_hertz", "Clock of the multiprocessors (sm) and of the memory.",
           ("clock",)),
    Figure(lambda gpu: gpu.memory_used_bytes, "apex_gpu_memory_used_bytes", "Memory allocated."),
    Figure(lambda gpu: gpu.memory_total_bytes, "apex_gpu_memory_total_bytes", "Memory in all."),
    Figure(lambda gpu: gpu.temperature_celsius, "apex_gpu_temperature_celsius", "Die temperature."),
    Figure(lambda gpu: gpu.utilization, "apex_gpu_utilization_ratio",
           "NVML's share of time in which any kernel ran."),
    Figure(_throttling, "apex_gpu_throttled",
           "1 while the reason holds the clocks down.", ("reason",)),
    Figure(lambda gpu: gpu.process_count, "apex_gpu_processes",
           "Compute processes on the GPU, with or without APEX."),
    Figure(lambda gpu: dict.fromkeys(gpu.unavailable.items(), 1), "apex_gpu_unavailable_info",
           "A reading that NVML does not give, and why.", ("reading", "why")),
]

# Of a status that names one GPU.
GOVERNOR_FIGURES: list[Figure[Governing]] = [
    Figure(lambda each: {(each.state, each.reason or ""): 1}, "apex_governor_info",
           "What the power governor is doing on the GPU, and why if it holds still.",
           ("state", "why")),
    Figure(_setting("clock", 1e6), "apex_governor_clock_ceiling_hertz",
           "The SM clock ceiling that it has set."),
    Figure(_setting("power", 1), "apex_governor_power_limit_watts",
           "The power limit that it has set."),
    Figure(lambda each: each.max_slowdown, "apex_governor_budget_ratio",
           "The slow-down that it is allowed."),
    Figure(lambda each: each.slowdown and vars(each.slowdown), "apex_governor_slowdown_ratio",
           "The job's slow-down against the baseline windows: the mean and its 95% interval.",
           ("bound",)),
    Figure(lambda each: each.saving and vars(each.saving), "apex_governor_saving_ratio",
           "The share of GPU energy saved against those windows: the mean and its 95% interval.",
           ("bound",)),
]
# fmt: on

SUMMED = tuple(figure.key for figure in PROCESS_FIGURES if figure.summed)

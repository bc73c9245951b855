"""Every metric: its name, its help and how to read it from a snapshot.

Users' queries and alerts depend on these names and labels, so they are only ever added to.
"""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from apex_gpu.model.snapshot import THROTTLE_REASONS, Governing, Gpu, Kernel, Process
from apex_gpu.support.intervals import Interval
from apex_gpu.support.text import clipped, printable

MOST_KERNELS = 10
LONGEST_KERNEL_LABEL = 120

Subject = TypeVar("Subject")


@dataclass(frozen=True)
class Metric(Generic[Subject]):
    """A name that ends in `_total` is a counter's, and any other a gauge's.

    `read` gives a value, or with `labels` a mapping from their values. None means no series.
    """

    name: str
    help: str
    read: Callable[[Subject], float | Mapping[Any, float | None] | None]
    labels: tuple[str, ...] = ()


@dataclass(frozen=True)
class Watched:
    """A live process, with what several metrics share worked out once."""

    process: Process
    kernels: dict[str, Kernel]  # by label
    steps_counted: int | None


@dataclass(frozen=True)
class Governed:
    """One GPU of a job that has a governor."""

    uuid: str
    status: Governing


def top_kernels(process: Process) -> dict[str, Kernel]:
    return {_kernel_label(kernel): kernel for kernel in process.kernels[:MOST_KERNELS]}


def _kernel_label(kernel: Kernel) -> str:
    label = clipped(printable(kernel.name), LONGEST_KERNEL_LABEL)
    if label == kernel.name:
        return label
    # Templates often differ only at the end that was cut off.
    return f"{label} #{zlib.crc32(kernel.symbol.encode()):08x}"


def _count(counter: str) -> Callable[[Watched], float]:
    return lambda each: each.process.state.counters[counter]


def _seconds(counter: str) -> Callable[[Watched], float]:
    return lambda each: each.process.seconds(counter)


def _steady(part: str, field: str) -> Callable[[Watched], Any]:
    """A figure about the work in progress, which goes when the process stops working."""

    def read(each: Watched) -> Any:
        figures = None if each.process.is_idle else getattr(each.process, part)
        return getattr(figures, field) if figures else None

    return read


def _process_info(each: Watched) -> dict[tuple[str, ...], float]:
    who = each.process.identity
    return {(who.program, str(who.uid), str(who.world_size), str(who.simulated).lower()): 1}


def _verdict(each: Watched) -> dict[str, float] | None:
    kind = _steady("verdict", "kind")(each)
    return {kind: 1} if kind else None


def _step_energy(each: Watched) -> dict[str, float | None] | None:
    energy = each.process.energy
    if energy is None:
        return None
    return {str(energy.shared).lower(): _steady("energy", "joules_per_step")(each)}


def _oldest_call(each: Watched) -> dict[str, float]:
    calls = sorted(each.process.state.calls, key=lambda call: call.seconds)
    return {call.function: call.seconds for call in calls[-1:]}


def _throttling(gpu: Gpu) -> dict[str, float] | None:
    if gpu.throttle_reasons is None:
        return None
    return {reason: reason in gpu.throttle_reasons for reason in THROTTLE_REASONS.values()}


def _setting(knob: str, unit: float) -> Callable[[Governed], float | None]:
    def read(each: Governed) -> float | None:
        setting = each.status.settings.get(each.uuid)
        is_set = each.status.knob == knob and not each.status.dry_run
        return setting * unit if setting and is_set else None

    return read


def _bounds(interval: Interval | None) -> dict[str, float] | None:
    return vars(interval) if interval else None


PROCESS_METRICS: list[Metric[Watched]] = [
    Metric(
        "apex_process_info",
        "A live process under APEX.",
        _process_info,
        ("program", "uid", "world_size", "simulated"),
    ),
    Metric(
        "apex_process_gpu_info",
        "A GPU on which the process has run a kernel.",
        lambda each: dict.fromkeys(each.process.state.gpus, 1),
        ("uuid",),
    ),
    Metric("apex_launches_total", "Kernel launches.", _count("launches")),
    Metric(
        "apex_launches_deferred_total",
        "Launches handed to the submit thread.",
        _count("launches_deferred"),
    ),
    Metric(
        "apex_launches_inline_total",
        "Launches that were not deferred, by reason.",
        lambda each: each.process.state.inline_launches,
        ("reason",),
    ),
    Metric("apex_graph_launches_total", "CUDA graph replays.", _count("graph_launches")),
    Metric("apex_blas_calls_total", "cuBLAS calls.", _count("blas_calls")),
    Metric(
        "apex_blas_deferred_total",
        "cuBLAS calls handed to the submit thread.",
        _count("blas_deferred"),
    ),
    Metric("apex_allocations_total", "Allocations from the driver.", _count("allocations")),
    Metric("apex_allocated_bytes_total", "Bytes in those allocations.", _count("allocated_bytes")),
    Metric("apex_memory_live_bytes", "Device memory allocated, not freed.", _count("live_bytes")),
    Metric("apex_out_of_memory_total", "Allocations refused for room.", _count("oom_count")),
    Metric("apex_pool_hits_total", "Allocations that the pool served.", _count("pool_hits")),
    Metric("apex_pool_held_bytes", "Device memory that the pool holds.", _count("pool_held_bytes")),
    Metric(
        "apex_allocation_seconds_total",
        "Time that threads spent allocating and freeing.",
        _seconds("allocation_ticks"),
    ),
    Metric(
        "apex_sync_seconds_total",
        "Time that threads spent in synchronisations.",
        _seconds("sync_ticks"),
    ),
    Metric("apex_copy_seconds_total", "Time that threads spent in copies.", _seconds("copy_ticks")),
    Metric("apex_steps_total", "Steps seen by this exporter.", lambda each: each.steps_counted),
    Metric("apex_step_duration_seconds", "Mean time of a step.", _steady("steps", "seconds")),
    Metric(
        "apex_step_energy_joules",
        "Estimate of the whole GPU's energy in one step; shared says if others use that GPU.",
        _step_energy,
        ("shared",),
    ),
    Metric(
        "apex_busy_ratio",
        "Estimate of the share of time in which the GPU runs this process's kernels.",
        _steady("time_use", "gpu_busy_share"),
    ),
    Metric(
        "apex_compute_ratio",
        "The same estimate without NCCL's kernels, which wait for other ranks.",
        _steady("time_use", "gpu_compute_share"),
    ),
    Metric(
        "apex_pause_ratio",
        "Share of time in pauses of over a millisecond between driver calls.",
        _steady("time_use", "idle_share"),
    ),
    Metric("apex_verdict_info", "What holds the process back.", _verdict, ("verdict",)),
    Metric(
        "apex_kernel_launches_total",
        f"Launches of each of the process's top {MOST_KERNELS} kernels.",
        lambda each: {label: kernel.launches for label, kernel in each.kernels.items()},
        ("kernel",),
    ),
    # A total would be no counter: it falls whenever new samples lower the mean.
    Metric(
        "apex_kernel_duration_seconds",
        "Mean GPU time of those kernels' sampled launches.",
        lambda each: {label: kernel.mean_seconds for label, kernel in each.kernels.items()},
        ("kernel",),
    ),
    Metric(
        "apex_driver_call_age_seconds",
        "Age of the oldest driver call that has not returned.",
        _oldest_call,
        ("function",),
    ),
    Metric(
        "apex_queue_operations",
        "Operations that APEX has not yet passed to the driver.",
        lambda each: each.process.state.queue_depth,
    ),
    Metric(
        "apex_queue_age_seconds",
        "Age of the oldest of those operations.",
        lambda each: each.process.state.queue_age_seconds,
    ),
    Metric(
        "apex_feature_info",
        "The state of each feature: active, or the reason that it is not.",
        lambda each: {
            (name, feature.reason): 1 for name, feature in each.process.state.features.items()
        },
        ("feature", "state"),
    ),
    Metric(
        "apex_records_dropped_total",
        "Records that this exporter did not read in time; steps are then estimated.",
        lambda each: each.process.state.records_dropped,
    ),
]

GPU_METRICS: list[Metric[Gpu]] = [
    Metric(
        "apex_gpu_info",
        "A GPU or MIG instance that NVML lists.",
        lambda gpu: {(gpu.name or "", str(gpu.simulated).lower()): 1},
        ("name", "simulated"),
    ),
    Metric(
        "apex_gpu_mig_info",
        "A MIG instance: its number on its GPU, and that GPU's UUID.",
        lambda gpu: {(str(gpu.mig_index), gpu.mig_parent): 1} if gpu.mig_parent else None,
        ("mig", "parent"),
    ),
    Metric(
        "apex_gpu_energy_joules_total",
        "The whole GPU's energy since the driver was loaded.",
        lambda gpu: gpu.energy_joules,
    ),
    Metric("apex_gpu_power_watts", "Power draw.", lambda gpu: gpu.power_watts),
    Metric(
        "apex_gpu_power_limit_watts", "Enforced power limit.", lambda gpu: gpu.power_limit_watts
    ),
    Metric(
        "apex_gpu_clock_hertz",
        "Clock of the multiprocessors (sm) and of the memory.",
        lambda gpu: {"sm": gpu.sm_clock_hertz, "memory": gpu.memory_clock_hertz},
        ("clock",),
    ),
    Metric("apex_gpu_memory_used_bytes", "Memory allocated.", lambda gpu: gpu.memory_used_bytes),
    Metric("apex_gpu_memory_total_bytes", "Memory in all.", lambda gpu: gpu.memory_total_bytes),
    Metric("apex_gpu_temperature_celsius", "Die temperature.", lambda gpu: gpu.temperature_celsius),
    Metric(
        "apex_gpu_utilization_ratio",
        "NVML's share of time in which any kernel ran.",
        lambda gpu: gpu.utilization,
    ),
    Metric(
        "apex_gpu_throttled", "1 while the reason holds the clocks down.", _throttling, ("reason",)
    ),
    Metric(
        "apex_gpu_processes",
        "Compute processes on the GPU, with or without APEX.",
        lambda gpu: gpu.process_count,
    ),
    Metric(
        "apex_gpu_unavailable_info",
        "A reading that NVML does not give, and why.",
        lambda gpu: dict.fromkeys(gpu.unavailable.items(), 1),
        ("reading", "why"),
    ),
]

GOVERNOR_METRICS: list[Metric[Governed]] = [
    Metric(
        "apex_governor_info",
        "What the power governor is doing on the GPU, and why if it holds still.",
        lambda each: {(each.status.state, each.status.reason or ""): 1},
        ("state", "why"),
    ),
    Metric(
        "apex_governor_clock_ceiling_hertz",
        "The SM clock ceiling that it has set.",
        _setting("clock", 1e6),
    ),
    Metric(
        "apex_governor_power_limit_watts", "The power limit that it has set.", _setting("power", 1)
    ),
    Metric(
        "apex_governor_budget_ratio",
        "The slow-down that it is allowed.",
        lambda each: each.status.max_slowdown,
    ),
    Metric(
        "apex_governor_slowdown_ratio",
        "The job's slow-down against the baseline windows: the mean and its 95% interval.",
        lambda each: _bounds(each.status.slowdown),
        ("bound",),
    ),
    Metric(
        "apex_governor_saving_ratio",
        "The share of GPU energy saved against those windows: the mean and its 95% interval.",
        lambda each: _bounds(each.status.saving),
        ("bound",),
    ),
]

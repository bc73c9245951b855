"""Checks what `apex run` reports against the true step count and torch.profiler."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from apex_gpu.analysis.names import demangled
from apex_gpu.bench.contenders import BASELINE
from apex_gpu.bench.stepped import SteppedProgram
from apex_gpu.bench.worker_group import stop

# Events cannot time shorter kernels to within a tenth.
SHORTEST_KERNEL_SECONDS = 20e-6
PROFILED_STEPS = 3


@dataclass(frozen=True)
class KernelTime:
    name: str
    profiler_seconds: float  # the mean of one launch
    apex_seconds: float | None  # None: never sampled
    samples: int

    @property
    def error(self) -> float | None:
        return None if self.apex_seconds is None else self.apex_seconds / self.profiler_seconds - 1


@dataclass
class Accuracy:
    program: str
    contender: str
    error: str | None = None
    true_steps: int = 0
    steps: int = 0
    true_launches_per_step: float = 0
    launches_per_step: int | None = None
    true_busy_share: float | None = None  # the profiler's kernel time over the unprofiled step
    busy_share: float | None = None
    verdict: str | None = None
    kernels: list[KernelTime] = field(default_factory=list)


def measure_accuracy(program: SteppedProgram, seconds: float) -> Iterator[Accuracy]:
    """The baseline is the profiled process. Each other contender runs without a pause."""
    profiled, *watched = program.groups
    profiled.ask("run", steps=PROFILED_STEPS)
    profiles = profiled.ask("profile", steps=PROFILED_STEPS)
    for group in watched:
        result = Accuracy(program.result.name, group.name)
        runs = group.ask("run_for", seconds=seconds)
        group.measurement.steps = runs[0]["steps"] if runs else None
        stop([group])
        report = group.measurement.report
        if runs and profiles and report and report["processes"]:
            fill_in(result, runs[0], profiles[0]["kernels"], report)
        else:
            failure = profiled.measurement.error and f"{BASELINE}: {profiled.measurement.error}"
            result.error = group.measurement.error or failure or "APEX saw no CUDA process"
        yield result
    stop([profiled])


def fill_in(
    result: Accuracy, run: dict[str, Any], profile: list[tuple[str, float]], report: dict[str, Any]
) -> None:
    process = max(report["processes"], key=lambda each: each["launches"])
    result.true_steps, result.steps = run["steps"], report["steps"]
    result.true_launches_per_step = len(profile) / PROFILED_STEPS
    result.launches_per_step = (process["steps"] or {}).get("launches")
    busy_seconds = sum(seconds for _, seconds in profile) / PROFILED_STEPS
    result.true_busy_share = busy_seconds / run["step_seconds"]
    result.busy_share = (process["time_use"] or {}).get("gpu_busy_share")
    result.verdict = (report["verdict"] or {}).get("kind")
    seen = {demangled(kernel["symbol"]): kernel for kernel in process["kernels"]}
    times = defaultdict(list)
    for name, seconds in profile:
        times[demangled(name)].append(seconds)
    for name, launches in times.items():
        if (mean := fmean(launches)) > SHORTEST_KERNEL_SECONDS:
            kernel = seen.get(name, {"name": name, "gpu_seconds": None, "gpu_samples": 0})
            estimate = kernel["gpu_seconds"] and kernel["gpu_seconds"] / kernel["launches"]
            timed = KernelTime(kernel["name"], mean, estimate, kernel["gpu_samples"])
            result.kernels.append(timed)

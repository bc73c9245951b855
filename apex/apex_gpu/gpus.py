"""Readings of the machine's GPUs, from NVML. It only ever reads."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pynvml

# nvmlClocksEventReason* in nvml.h. Idling and clocks that the user chose are not throttling.
THROTTLE_REASONS = {
    0x04: "sw_power_cap",
    0x08: "hw_slowdown",
    0x10: "sync_boost",
    0x20: "sw_thermal_slowdown",
    0x40: "hw_thermal_slowdown",
    0x80: "hw_power_brake_slowdown",
}


@dataclass(frozen=True)
class Gpu:
    """A reading that NVML did not give is None, and `unavailable` has the reason."""

    uuid: str
    index: int  # NVML's and nvidia-smi's, which need not be CUDA's
    simulated: bool
    unavailable: dict[str, str]  # by field
    name: str | None = None
    power_watts: float | None = None
    power_limit_watts: float | None = None
    sm_clock_hertz: int | None = None
    memory_clock_hertz: int | None = None
    memory_used_bytes: int | None = None
    memory_total_bytes: int | None = None
    temperature_celsius: int | None = None
    utilization: float | None = None  # 0 to 1
    throttle_reasons: list[str] | None = None  # from THROTTLE_REASONS
    process_count: int | None = None  # with or without APEX
    energy_joules: float | None = None  # the whole device's, since the driver loaded


def _throttle_reasons(handle: Any) -> list[str]:
    # The older name, which every driver has.
    mask = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle)
    return [name for bit, name in THROTTLE_REASONS.items() if mask & bit]


def _clock(kind: int) -> Callable[[Any], int]:
    return lambda handle: pynvml.nvmlDeviceGetClockInfo(handle, kind) * 10**6


_READERS: dict[str, Callable[[Any], Any]] = {
    "name": pynvml.nvmlDeviceGetName,
    "power_watts": lambda handle: pynvml.nvmlDeviceGetPowerUsage(handle) / 1000,
    "power_limit_watts": lambda handle: pynvml.nvmlDeviceGetEnforcedPowerLimit(handle) / 1000,
    "sm_clock_hertz": _clock(pynvml.NVML_CLOCK_SM),
    "memory_clock_hertz": _clock(pynvml.NVML_CLOCK_MEM),
    "memory_used_bytes": lambda handle: pynvml.nvmlDeviceGetMemoryInfo(handle).used,
    "memory_total_bytes": lambda handle: pynvml.nvmlDeviceGetMemoryInfo(handle).total,
    "temperature_celsius": lambda handle: pynvml.nvmlDeviceGetTemperature(
        handle, pynvml.NVML_TEMPERATURE_GPU
    ),
    "utilization": lambda handle: pynvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100,
    "throttle_reasons": _throttle_reasons,
    "process_count": lambda handle: len(pynvml.nvmlDeviceGetComputeRunningProcesses(handle)),
}

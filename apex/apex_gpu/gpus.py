"""Readings of the machine's GPUs, from NVML. It only ever reads."""

from collections.abc import Callable, Collection
from typing import Any

import pynvml

from apex_gpu.energy import EnergyMeter, EnergyUnavailable
from apex_gpu.nvml import start_nvml
from apex_gpu.snapshot import Gpu

# nvmlClocksEventReason* in nvml.h. Idling and clocks that the user chose are not throttling.
THROTTLE_REASONS = {
    0x04: "sw_power_cap",
    0x08: "hw_slowdown",
    0x10: "sync_boost",
    0x20: "sw_thermal_slowdown",
    0x40: "hw_thermal_slowdown",
    0x80: "hw_power_brake_slowdown",
}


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


class GpuReader:
    """`problem` says why there are no readings, where NVML does not start."""

    def __init__(self, simulate: bool = False) -> None:
        self.problem: str | None = None
        self._devices: dict[str, tuple[int, Any]] = {}
        self._meters: dict[str, EnergyMeter] = {}
        try:
            self._simulated = start_nvml(simulate)
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            self.problem = f"no GPU readings: {error}"
            return
        for index in range(count):
            try:
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                self._devices[pynvml.nvmlDeviceGetUUID(handle)] = index, handle
            except pynvml.NVMLError as error:
                self.problem = f"no readings of GPU {index}: {error}"

    def read(self, uuids: Collection[str] | None = None) -> list[Gpu]:
        return [self._read(uuid) for uuid in self._devices if uuids is None or uuid in uuids]

    def _read(self, uuid: str) -> Gpu:
        index, handle = self._devices[uuid]
        values, unavailable = {}, {}
        readers = _READERS.copy()
        readers["energy_joules"] = lambda _: self._joules(uuid)
        for field, reader in readers.items():
            try:
                values[field] = reader(handle)
            except (pynvml.NVMLError, EnergyUnavailable) as error:
                unavailable[field] = str(error)
        return Gpu(uuid, index, self._simulated, unavailable, **values)

    def _joules(self, uuid: str) -> float:
        if uuid not in self._meters:
            self._meters[uuid] = EnergyMeter([uuid])
        return self._meters[uuid].joules()

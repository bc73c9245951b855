"""Readings of the machine's GPUs and their MIG instances, from NVML. It only ever reads."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import pynvml

from apex_gpu.analysis.nvml import Nvml, clock_reasons, memory_info
from apex_gpu.model.snapshot import THROTTLE_REASONS, Gpu
from apex_gpu.ring.state import as_mig_uuid

Reader = Callable[[Any], Any]


def _throttle_reasons(handle: Any) -> list[str]:
    mask = clock_reasons(handle)
    return [name for bit, name in THROTTLE_REASONS.items() if mask & bit]


def _clock(kind: int) -> Reader:
    return lambda handle: pynvml.nvmlDeviceGetClockInfo(handle, kind) * 10**6


# A MIG instance has these of its own, shares the next with its GPU, and has no part of the last.
_OWN: dict[str, Reader] = {
    "name": lambda handle: pynvml.nvmlDeviceGetName(handle),
    "memory_used_bytes": lambda handle: memory_info(handle).used,
    "memory_total_bytes": lambda handle: memory_info(handle).total,
    "process_count": lambda handle: len(pynvml.nvmlDeviceGetComputeRunningProcesses(handle)),
}
_SHARED: dict[str, Reader] = {
    "sm_clock_hertz": _clock(pynvml.NVML_CLOCK_SM),
    "memory_clock_hertz": _clock(pynvml.NVML_CLOCK_MEM),
    "temperature_celsius": lambda handle: pynvml.nvmlDeviceGetTemperature(
        handle, pynvml.NVML_TEMPERATURE_GPU
    ),
    "throttle_reasons": _throttle_reasons,
}
_WHOLE: dict[str, Reader] = {
    "power_watts": lambda handle: pynvml.nvmlDeviceGetPowerUsage(handle) / 1000,
    "power_limit_watts": lambda handle: pynvml.nvmlDeviceGetEnforcedPowerLimit(handle) / 1000,
    "utilization": lambda handle: pynvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100,
    "energy_joules": lambda handle: pynvml.nvmlDeviceGetTotalEnergyConsumption(handle) / 1000,
}
NOT_BY_INSTANCE = "NVML does not tell one instance's share from the others'"


class _Device(NamedTuple):
    uuid: str
    number: int  # among the GPUs, or among one GPU's instances
    handle: Any


class GpuReader(Nvml):
    """It has started once every GPU has."""

    def __init__(self, simulate: bool = False) -> None:
        super().__init__(simulate)
        self._devices: list[_Device] = []
        self._failures: dict[int, pynvml.NVMLError] = {}
        self.start()

    @property
    def problems(self) -> list[str]:
        """Why some GPUs, or all, have no readings."""
        some = [f"no readings of GPU {index}: {error}" for index, error in self._failures.items()]
        return some or ([f"no GPU readings: {self.error}"] if self.error else [])

    def _connect(self) -> None:
        super()._connect()
        count = pynvml.nvmlDeviceGetCount()
        self._devices, self._failures = [], {}
        for index in range(count):
            try:
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                self._devices.append(_Device(pynvml.nvmlDeviceGetUUID(handle), index, handle))
            except pynvml.NVMLError as error:
                self._failures[index] = error
        if self._failures:
            raise next(iter(self._failures.values()))

    def read(self, uuids: Collection[str] | None = None) -> list[Gpu]:
        """Each GPU, followed by its MIG instances. An instance among `uuids` brings its GPU."""
        self.start()
        others = {as_mig_uuid(uuid) for uuid in uuids or ()} - {
            as_mig_uuid(device.uuid) for device in self._devices
        }
        gpus = []
        for device in self._devices:
            listed = _instances(device) if uuids is None or others else ()
            instances = [each for each in listed if uuids is None or each.uuid in others]
            if uuids is None or device.uuid in uuids or instances:
                values, unavailable = _read(device.handle, _OWN | _SHARED | _WHOLE)
                gpu = Gpu(device.uuid, device.number, self.simulated, unavailable, **values)
                gpus += [gpu, *(_read_instance(each, gpu) for each in instances)]
        return gpus


def _instances(device: _Device) -> Iterator[_Device]:
    """Listed for each reading, as instances come and go, and NVML reuses their handles."""
    with suppress(pynvml.NVMLError):
        for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(device.handle)):
            with suppress(pynvml.NVMLError):
                handle = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(device.handle, index)
                yield _Device(pynvml.nvmlDeviceGetUUID(handle), index, handle)


def _read(handle: Any, readers: Mapping[str, Reader]) -> tuple[dict[str, Any], dict[str, str]]:
    values, unavailable = {}, {}
    for field, reader in readers.items():
        try:
            values[field] = reader(handle)
        except pynvml.NVMLError as error:
            unavailable[field] = str(error)
    return values, unavailable


def _read_instance(instance: _Device, parent: Gpu) -> Gpu:
    values, unavailable = _read(instance.handle, _OWN)
    values |= {field: getattr(parent, field) for field in _SHARED}
    values |= {"mig_parent": parent.uuid, "mig_index": instance.number}
    unavailable |= {field: why for field, why in parent.unavailable.items() if field in _SHARED}
    unavailable |= dict.fromkeys(_WHOLE, NOT_BY_INSTANCE)
    return Gpu(instance.uuid, parent.index, parent.simulated, unavailable, **values)

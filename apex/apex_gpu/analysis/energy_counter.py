"""Reads NVML's energy counters. Nothing here changes a GPU's settings."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import pynvml

from apex_gpu.analysis.nvml import Nvml

# How often the counter moves on data-centre GPUs. Shorter spans cannot be measured.
TICK_SECONDS = 0.1


class EnergyUnavailable(Exception):
    """Its message says why."""


class Reading(NamedTuple):
    time: float  # time.monotonic()
    joules: float


@contextmanager
def _nvml_errors() -> Iterator[None]:
    try:
        yield
    except pynvml.NVMLError as error:
        raise EnergyUnavailable(f"NVML gives no energy counter ({error})") from error


class EnergyMeter:
    """Whole devices' energy, whoever uses them. Every method may raise EnergyUnavailable."""

    def __init__(self, uuids: Iterable[str] | None = None) -> None:
        """Takes UUIDs as NVML writes them (`GPU-...`), or None for every GPU."""
        if not (nvml := Nvml()).start():
            raise EnergyUnavailable(f"NVML gives no energy counter ({nvml.error})")
        with _nvml_errors():
            if uuids is None:
                indices = range(pynvml.nvmlDeviceGetCount())
                self._devices = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in indices]
            else:
                self._devices = [pynvml.nvmlDeviceGetHandleByUUID(uuid) for uuid in uuids]
        if not self._devices:
            raise EnergyUnavailable("NVML lists no GPU")
        self.joules()

    def joules_by_device(self) -> dict[str, float]:
        with _nvml_errors():
            uuids = [pynvml.nvmlDeviceGetUUID(device) for device in self._devices]
        return dict(zip(uuids, self._counters(), strict=True))

    def joules(self) -> float:
        """The sum since the driver was loaded. Takes about 3 ms a GPU."""
        return sum(self._counters())

    def next_tick(self) -> Reading:
        """Waits for the counter to move, which is the only moment at which it is current."""
        before = self.joules()
        deadline = time.monotonic() + 5 * TICK_SECONDS
        while time.monotonic() < deadline:
            joules = self.joules()
            if joules != before:
                return Reading(time.monotonic(), joules)
            time.sleep(0.0005)
        raise EnergyUnavailable("NVML's energy counter does not move")

    def _counters(self) -> list[float]:
        with _nvml_errors():
            return [pynvml.nvmlDeviceGetTotalEnergyConsumption(gpu) / 1e3 for gpu in self._devices]

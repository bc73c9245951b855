"""The hardware that the figures belong to."""

import os
import platform
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pynvml

from apex_gpu.analysis.nvml import Nvml


@dataclass(frozen=True)
class Machine:
    gpu: str | None  # the first one
    gpu_gigabytes: float
    driver: str | None
    cpu: str
    cores: int
    simulated: bool

    def __str__(self) -> str:
        gpu = f"{self.gpu}, driver {self.driver}" if self.gpu else "no GPU"
        return f"{gpu}; {self.cpu}, {self.cores} cores"


def this_machine() -> Machine:
    gpu, gigabytes, driver, nvml = None, 0.0, None, Nvml()
    nvml.start()
    with suppress(pynvml.NVMLError):
        device = pynvml.nvmlDeviceGetHandleByIndex(0)
        gpu, driver = pynvml.nvmlDeviceGetName(device), pynvml.nvmlSystemGetDriverVersion()
        gigabytes = pynvml.nvmlDeviceGetMemoryInfo(device).free / 1e9
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text(errors="replace"))
    cpu = model[1] if model else platform.machine()
    return Machine(gpu, gigabytes, driver, cpu, len(os.sched_getaffinity(0)), nvml.simulated)

"""What the governor reads from one GPU, beyond a snapshot. Every method may raise NVMLError."""

from collections.abc import Iterator
from contextlib import contextmanager

import pynvml

from apex_gpu.analysis.nvml import clock_reasons

# The only sign of a locked clock. From CUDA 13.0 on, nvml.h says that it is no longer used.
USER_CLOCKS_REASON, FIRST_VERSION_WITHOUT_IT = 0x02, 13000


def driver_shows_clock_locks() -> bool:
    return bool(pynvml.nvmlSystemGetCudaDriverVersion() < FIRST_VERSION_WITHOUT_IT)


@contextmanager
def if_supported() -> Iterator[None]:
    try:
        yield
    except pynvml.NVMLError as error:
        if error.value != pynvml.NVML_ERROR_NOT_SUPPORTED:
            raise


class Card:
    def __init__(self, uuid: str) -> None:
        self.uuid = uuid
        self.handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)

    def has_mig(self) -> bool:
        with if_supported():
            return bool(pynvml.nvmlDeviceGetMigMode(self.handle)[0])
        return False

    def pids(self) -> set[int]:
        processes = pynvml.nvmlDeviceGetComputeRunningProcesses(self.handle)
        with if_supported():
            processes += pynvml.nvmlDeviceGetGraphicsRunningProcesses(self.handle)
        return {process.pid for process in processes}

    def clocks(self) -> list[int]:
        """The SM clocks on offer, in MHz; none where NVML does not list them."""
        with if_supported():
            if memory := pynvml.nvmlDeviceGetSupportedMemoryClocks(self.handle):
                return list(pynvml.nvmlDeviceGetSupportedGraphicsClocks(self.handle, max(memory)))
        return []

    def shows_a_clock_lock(self) -> bool:
        return bool(clock_reasons(self.handle) & USER_CLOCKS_REASON)

    def limit_milliwatts(self) -> int:
        return int(pynvml.nvmlDeviceGetPowerManagementLimit(self.handle))

    def least_limit_milliwatts(self) -> int:
        return int(pynvml.nvmlDeviceGetPowerManagementLimitConstraints(self.handle)[0])

    def has_limit(self, milliwatts: int) -> bool:
        """To within a watt, in case the driver rounds."""
        return abs(self.limit_milliwatts() - milliwatts) < 1000

"""Starts NVML, the driver's or the simulator's, and asks what drivers answer in different ways."""

import ctypes
import inspect
import time
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

import pynvml

from apex_gpu.paths import SIMULATOR
from apex_gpu.support.text import printable

LIBRARY = "libnvidia-ml.so.1"
# pynvml decodes these strictly, also inside str(error), and drivers do return other bytes.
TEXT_FUNCTIONS = (
    "nvmlDeviceGetName",
    "nvmlDeviceGetUUID",
    "nvmlErrorString",
    "nvmlSystemGetDriverVersion",
)
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 0.5, 30.0


class Nvml:
    """The one place where NVML starts. `simulated` says which kind it is, asked for or not."""

    def __init__(self, simulate: bool = False) -> None:
        if simulate:
            # pynvml asks for the library by name, and the loader answers with a loaded one.
            with suppress(OSError):
                ctypes.CDLL(str(SIMULATOR / LIBRARY))
        self.simulated = _is_simulator()
        self.error: str | None = None
        self._has_started = False
        self._due, self._pause = 0.0, FIRST_RETRY_SECONDS

    def start(self) -> bool:
        """Returns whether it runs. A driver may come up late, so a later call tries again."""
        if not self._has_started and time.monotonic() >= self._due:
            try:
                self._connect()
                self._has_started, self.error = True, None
            except pynvml.NVMLError as error:
                self.error, self._due = str(error), time.monotonic() + self._pause
                self._pause = min(2 * self._pause, LONGEST_RETRY_SECONDS)
        return self._has_started

    def _connect(self) -> None:
        for name in TEXT_FUNCTIONS:
            setattr(pynvml, name, _as_printable(inspect.unwrap(getattr(pynvml, name))))
        self.simulated = _is_simulator()
        pynvml.nvmlInit()


def _is_simulator() -> bool:
    with suppress(OSError):
        return hasattr(ctypes.CDLL(LIBRARY), "apexSimulator")
    return False


def _as_printable(read_bytes: Callable[..., bytes]) -> Callable[..., str]:
    @wraps(read_bytes)
    def read(*arguments: Any) -> str:
        return printable(read_bytes(*arguments).decode(errors="backslashreplace"))

    return read


def memory_info(handle: Any) -> Any:
    """As nvidia-smi shows it: since driver 510, `used` leaves out the driver's own reserve."""
    try:
        return pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2)
    except pynvml.NVMLError_FunctionNotFound:
        return pynvml.nvmlDeviceGetMemoryInfo(handle)


def clock_reasons(handle: Any) -> int:
    """Driver 535 renamed the function, and 580 deprecates its old name."""
    try:
        return int(pynvml.nvmlDeviceGetCurrentClocksEventReasons(handle))
    except pynvml.NVMLError_FunctionNotFound:
        return int(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle))

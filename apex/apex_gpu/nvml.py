"""Starts NVML: the driver's, or the simulator's."""

import ctypes
from contextlib import suppress

import pynvml

from apex_gpu.paths import SIMULATOR

LIBRARY = "libnvidia-ml.so.1"


def start_nvml(simulate: bool) -> bool:
    """Returns whether it is the simulator's, asked for or not. Raises NVMLError."""
    if simulate:
        # pynvml asks for the library by name, and the loader answers with a loaded one.
        with suppress(OSError):
            ctypes.CDLL(str(SIMULATOR / LIBRARY))
    pynvml.nvmlInit()
    return hasattr(ctypes.CDLL(LIBRARY), "apexSimulator")

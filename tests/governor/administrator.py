"""Reads and sets the simulated GPUs through pynvml, one JSON request a line."""

import ctypes
import json
import sys

import pynvml


def start_simulator():
    """Its first line fails on a real library, before that is initialised."""
    library = ctypes.CDLL("libnvidia-ml.so.1")
    assert library.apexSimulator()
    library.apexSimulatorPace.restype = ctypes.c_double
    pynvml.nvmlInit()
    return library


def main():
    library = start_simulator()
    for line in sys.stdin:
        function, gpu, *arguments = json.loads(line)
        handle = pynvml.nvmlDeviceGetHandleByIndex(gpu)
        try:
            result = getattr(pynvml if function.startswith("nvml") else library, function)(
                handle, *arguments
            )
        except pynvml.NVMLError as error:
            result = str(error)
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()

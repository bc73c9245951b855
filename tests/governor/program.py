"""A GPU-bound job whose steps take as long as the simulated GPU's settings say.

It runs until its input closes. With an argument, it serves that many requests a second instead.
"""

import ctypes
import os
import select
import sys
import time

import pynvml

from governor.administrator import start_simulator
from views.program import Model

STEP_SECONDS = 0.01


def main(rate=None):
    nvml, model = start_simulator(), Model()
    handle = pynvml.nvmlDeviceGetHandleByIndex(int(os.getenv("LOCAL_RANK", 0)))
    due = time.monotonic()
    while not select.select([sys.stdin], [], [], 0)[0]:
        seconds = STEP_SECONDS * nvml.apexSimulatorPace(handle)
        if rate:
            due += 1 / float(rate)
            time.sleep(max(0, due - time.monotonic()))
        else:
            # To a timetable, so that a busy machine does not show as a slow GPU.
            due = max(due + seconds, time.monotonic() - 0.1)
            seconds = max(0, due - time.monotonic())
        for name, span in (("embed", 0), ("relu", 0), ("matmul", seconds), ("adam", 0)):
            nanoseconds = ctypes.c_uint32(int(span * 1e9))
            parameters = (ctypes.c_void_p * 1)(ctypes.addressof(nanoseconds))
            model.call("cuLaunchKernel", model.kernels[name], *[1] * 6, 0, None, parameters, None)
        model.call("cuCtxSynchronize")
    print("finished")


if __name__ == "__main__":
    main(*sys.argv[1:])

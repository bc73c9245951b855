"""A training loop for the simulator. It needs only the standard library, so any Python runs it."""

import argparse
import ctypes
import itertools
import os
import select
import sys
import time

# Each kernel sleeps for its argument, in nanoseconds.
STEP = [("embed", 2_000), *[("matmul", 60_000), ("relu", 4_000)] * 10, ("adam", 20_000)]
PTX = ".version 7.0\n.target sm_70\n.address_size 64\n" + "".join(
    f".visible .entry {name}(.param .u32 span) {{ .reg .b32 %r<2>;\n"
    "ld.param.u32 %r1, [span]; nanosleep.u32 %r1; ret; }\n"
    for name in dict(STEP)
)
PTX += ".visible .entry all_reduce(.param .u32 unused) { WAIT: nanosleep.u32 1000000; bra WAIT; }"


class Model:
    def __init__(self, uid=None):
        self.driver = ctypes.CDLL("libcuda.so.1")
        assert self.driver.apexSimulator()
        if uid is not None:
            os.setuid(uid)  # Only now, as that user may have no access to Python or to APEX.
        context, module = ctypes.c_void_p(), ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call(
            "cuDevicePrimaryCtxRetain", ctypes.byref(context), int(os.getenv("LOCAL_RANK", 0))
        )
        self.call("cuCtxSetCurrent", context)
        self.call("cuModuleLoadData", ctypes.byref(module), PTX.encode())
        self.kernels = {name: ctypes.c_void_p() for name in (*dict(STEP), "all_reduce")}
        for name, kernel in self.kernels.items():
            self.call("cuModuleGetFunction", ctypes.byref(kernel), module, name.encode())

    def call(self, function, *arguments):
        assert getattr(self.driver, function)(*arguments) == 0, function

    def step(self, pause=0.005, kernels=STEP):
        for name, nanoseconds in kernels:
            span = ctypes.c_uint32(nanoseconds)
            parameters = (ctypes.c_void_p * 1)(ctypes.addressof(span))
            shape = [1] * 6
            self.call("cuLaunchKernel", self.kernels[name], *shape, 0, None, parameters, None)
        self.call("cuCtxSynchronize")
        time.sleep(pause)


def main():
    """Steps until its input closes, or makes some steps and then waits for that."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int)
    parser.add_argument("--uid", type=int)
    parser.add_argument("--password")
    parser.add_argument("--hang", action="store_true")
    options = parser.parse_args()
    model = Model(options.uid)
    for _ in itertools.islice(itertools.count(), options.steps):
        model.step()
        if options.steps is None and select.select([sys.stdin], [], [], 0)[0]:
            break
    if options.hang:
        model.step(kernels=[("all_reduce", 0)])
    sys.stdin.read()


if __name__ == "__main__":
    main()

"""For the simulator: each step waits for the GPU, uses a new size, and leaks 128 KiB."""

import ctypes
import itertools
import select
import sys

from views.program import Model

model = Model()
for step in itertools.count():
    model.step(pause=0, kernels=[("embed", 1000), *[("matmul", 1_000_000)] * 8, ("adam", 1000)])
    block, size = ctypes.c_uint64(), ctypes.c_size_t(2**21 + step * 512)
    model.call("cuMemAlloc_v2", ctypes.byref(block), size)
    model.call("cuMemFree_v2", block)
    model.call("cuMemAlloc_v2", ctypes.byref(block), ctypes.c_size_t(2**17))
    if select.select([sys.stdin], [], [], 0)[0]:
        break
print("correct")

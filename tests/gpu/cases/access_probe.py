"""Runs kernels on poisoned buffers, and prints as JSON which ones each really reads and writes.

Usage: access_probe.py IMAGE KERNEL...
"""

import ctypes
import json
import sys
from pathlib import Path

import numpy as np
from cuda.bindings import driver

# `h` is hidden: only the table, `t`, points to it.
BUFFERS = "abcht"
INTS = 1024
THREADS = 64


def check(returned):
    error, *values = returned
    if error != driver.CUresult.CUDA_SUCCESS:
        sys.exit(f"CUDA failed with {error!r}")
    return values[0] if values else None


def run(function, memory, before, n):
    start = {name: int(memory) + row * before[0].nbytes for row, name in enumerate(BUFFERS)}
    before[-1].view(np.uint64)[:2] = start["h"], start["h"] + 1024
    block = np.array([*(start[name] for name in "abct"), n], np.uint64)
    # The driver copies each parameter's own size, so this serves a single struct too.
    pointers = (ctypes.c_void_p * 5)(*(block.ctypes.data + 8 * word for word in range(5)))
    after = np.empty_like(before)
    check(driver.cuMemcpyHtoD(memory, before.ctypes.data, before.nbytes))
    shape = 1, 1, 1, THREADS, 1, 1
    check(driver.cuLaunchKernel(function, *shape, 0, 0, ctypes.addressof(pointers), 0))
    check(driver.cuMemcpyDtoH(after.ctypes.data, memory, after.nbytes))
    return after


def poison(rng, *shape):
    return rng.integers(1 << 20, 1 << 24, (*shape, INTS), np.int32)


def observe(function, memory):
    rng, reads, writes = np.random.default_rng(0), set(), set()
    for n in range(4):
        before = poison(rng, len(BUFFERS))
        after = run(function, memory, before, n)
        writes |= {name for row, name in enumerate(BUFFERS) if (after[row] != before[row]).any()}
        # A buffer is read if other poison in it changes what ends up in another.
        for row, name in enumerate(BUFFERS[:-1]):
            changed = before.copy()
            changed[row] = poison(rng)
            if np.delete(run(function, memory, changed, n) != after, row, axis=0).any():
                reads.add(name)
    return "".join(sorted(reads)), "".join(sorted(writes))


def main():
    check(driver.cuInit(0))
    context = check(driver.cuDevicePrimaryCtxRetain(check(driver.cuDeviceGet(0))))
    check(driver.cuCtxSetCurrent(context))
    image = np.frombuffer(Path(sys.argv[1]).read_bytes() + b"\0", np.uint8)
    loaded = driver.cuModuleLoadData(image.ctypes.data)
    if loaded[0] == driver.CUresult.CUDA_ERROR_NO_BINARY_FOR_GPU:
        print("{}")
        return
    module = check(loaded)
    memory = check(driver.cuMemAlloc(len(BUFFERS) * INTS * 4))
    functions = {n: check(driver.cuModuleGetFunction(module, n.encode())) for n in sys.argv[2:]}
    print(json.dumps({name: observe(function, memory) for name, function in functions.items()}))


if __name__ == "__main__":
    main()

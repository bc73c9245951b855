"""A program for the simulator that allocates, fills, checks and frees until its input closes."""

import ctypes
import itertools
import select
import sys

MIB = 2**20
driver = ctypes.CDLL("libcuda.so.1")
assert driver.apexSimulator()


def call(function, *arguments):
    assert getattr(driver, function)(*arguments) == 0, function


def allocate(size, mark):
    block = ctypes.c_uint64()
    call("cuMemAlloc_v2", ctypes.byref(block), ctypes.c_size_t(size))
    call("cuMemsetD32Async", block, mark, ctypes.c_size_t(16), None)
    return block, mark


def free(block, mark):
    found = ctypes.c_uint32()
    call("cuMemcpyDtoH_v2", ctypes.byref(found), block, ctypes.c_size_t(4))
    assert found.value == mark
    call("cuMemFree_v2", block)


context = ctypes.c_void_p()
call("cuInit", 0)
call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
call("cuCtxSetCurrent", context)
growing = allocate(MIB, 0)
for step in itertools.count(1):
    older, growing = growing, allocate(MIB + step * 256, 3 * step)
    first, second = allocate(40 * MIB, 3 * step + 1), allocate(40 * MIB, 3 * step + 2)
    for each in (older, first, second):
        free(*each)
    if select.select([sys.stdin], [], [], 0.002)[0]:
        break
if "--too-much" in sys.argv:
    assert driver.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(2**40)) == 2
print("correct")

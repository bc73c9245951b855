"""Short forms of driver calls, for scripts that run with the simulator loaded."""

import ctypes
from pathlib import Path

import numpy as np
from cuda.bindings import driver as cu

KERNELS = Path(__file__).parents[1].joinpath("shim/programs/kernels.ptx").read_text()
HEADER = ".version 7.8\n.target sm_90\n.address_size 64\n"
NON_BLOCKING = 1


def ok(result):
    error, *values = result
    assert error == 0, error
    return values[0] if len(values) == 1 else values


def fails(result, name):
    assert result[0].name == f"CUDA_ERROR_{name}", result[0]


def open_context(device=0):
    ok(cu.cuInit(0))
    context = ok(cu.cuDevicePrimaryCtxRetain(device))
    ok(cu.cuCtxSetCurrent(context))
    return context


def load(name, text=KERNELS):
    return ok(cu.cuModuleGetFunction(ok(cu.cuModuleLoadData(text.encode())), name.encode()))


def mapped(count=1, dtype=np.uint32):
    """An array that kernels and the host both see."""
    size = count * np.dtype(dtype).itemsize
    array = np.frombuffer((ctypes.c_char * size).from_address(ok(cu.cuMemAllocHost(size))), dtype)
    array[:] = 0
    return array


def launch(function, *arguments, grid=(1, 1, 1), block=(1, 1, 1), shared=0, stream=0):
    """An array is passed by address, and a Python integer as 64 bits."""
    values = [np.array(a.ctypes.data if isinstance(a, np.ndarray) else a) for a in arguments]
    pointers = np.array([value.ctypes.data for value in values], np.uint64)
    return cu.cuLaunchKernel(function, *grid, *block, shared, stream, pointers.ctypes.data, 0)


def blocked_stream(flags=NON_BLOCKING):
    """A stream that is busy until its flag is set."""
    stream, flag = ok(cu.cuStreamCreate(flags)), mapped()
    ok(launch(load("wait_for"), flag, stream=stream))
    return stream, flag

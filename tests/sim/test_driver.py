"""Look-ups, contexts, memory, attributes and the settings."""

import ctypes
import os
import re
import subprocess
import time

from cuda.bindings import driver as cu

from apex_gpu.paths import SIMULATOR
from shim.harness import build_native
from sim.driver import KERNELS, fails, launch, load, ok, open_context
from sim.isolation import simulated

PER_THREAD = 2
SHARED_LIMIT = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES


def look_up(name, version=13000, flags=0):
    """The result, the status and the address."""
    address, status = ctypes.c_void_p(), ctypes.c_int()
    result = ctypes.CDLL("libcuda.so.1").cuGetProcAddress_v2(
        name.encode(), ctypes.byref(address), version, ctypes.c_uint64(flags), ctypes.byref(status)
    )
    return result, status.value, address.value


def exported(name):
    function = getattr(ctypes.CDLL("libcuda.so.1"), name, None)
    return function and ctypes.cast(function, ctypes.c_void_p).value


@simulated()
def test_look_ups_choose_by_version_and_flag():
    requests = {
        "cuCtxSynchronize": ("cuCtxSynchronize", 12080, PER_THREAD),
        "cuCtxSynchronize_v2": ("cuCtxSynchronize", 13000, 0),
        "cuLaunchKernel": ("cuLaunchKernel", 13000, 0),
        "cuLaunchKernel_ptsz": ("cuLaunchKernel", 7000, PER_THREAD),
        "cuMemcpyHtoD_v2_ptds": ("cuMemcpyHtoD", 13000, PER_THREAD),
        "cuCtxCreate_v3": ("cuCtxCreate", 12040, 0),
        "cuGetProcAddress": ("cuGetProcAddress", 11080, 0),
    }
    for symbol, request in requests.items():
        assert look_up(*request) == (0, 0, exported(symbol)), symbol
    assert len(set(map(exported, requests))) == len(requests)
    assert look_up("") == look_up("cuFutureFill") == (0, 1, None)
    assert look_up("cuFuncGetParamInfo", 12030) == (0, 2, None)
    assert look_up("cuInit", 13010)[0] == cu.CUresult.CUDA_ERROR_INVALID_VALUE


@simulated()
def test_every_export_appears_in_a_version_that_the_header_gives_it():
    typedefs = (build_native.header_folder("cuda.h") / "cudaTypedefs.h").read_text()
    reachable = set()
    for name, since, per_thread in re.findall(r"PFN_(cu\w+?)_v(\d{4,})(_pt..)?\)", typedefs):
        flags = PER_THREAD if per_thread else 0
        address = look_up(name, int(since), flags)[2]
        if address != look_up(name, int(since) - 1, flags)[2]:
            reachable.add(address)
    command = ["nm", "-D", "--defined-only", SIMULATOR / "libcuda.so.1"]
    names = re.findall(r" (cu\w+)", subprocess.check_output(command, text=True))
    assert len(names) > 150
    assert [name for name in names if exported(name) not in reachable | {None}] == []


@simulated(driver_version=12030, hide="cuStreamQuery,cuCtxCreate_v3", extra=1)
def test_functions_can_be_hidden_and_added():
    assert ok(cu.cuDriverGetVersion()) == 12030
    for name in "cuFuncGetParamInfo", "cuStreamQuery", "cuStreamQuery_ptsz", "cuCtxCreate_v3":
        assert not exported(name), name
    assert look_up("cuStreamQuery", 12030) == (0, 1, None)
    assert look_up("cuCtxCreate", 12030)[2] == exported("cuCtxCreate_v2")
    assert look_up("cuFutureFill", 12030) == (0, 0, exported("cuFutureFill"))


@simulated(fail="cuMemAlloc:2:2,cuCtxSynchronize")
def test_calls_can_be_made_to_fail():
    open_context()
    assert [cu.cuMemAlloc(4)[0] for _ in range(3)] == [0, 2, 0]
    for _ in range(2):
        fails(cu.cuCtxSynchronize(), "UNKNOWN")
    assert ok(cu.cuGetErrorName(cu.CUresult(2))) == b"CUDA_ERROR_OUT_OF_MEMORY"
    assert ok(cu.cuGetErrorString(cu.CUresult(2))) == b"out of memory"


@simulated(CUDA_VISIBLE_DEVICES="")
def test_no_visible_device():
    fails(cu.cuInit(0), "NO_DEVICE")
    fails(cu.cuDeviceGetCount(), "NOT_INITIALIZED")


@simulated(devices=2)
def test_contexts_stack_and_own_their_objects():
    primary = open_context()
    function = load("empty")
    created = ok(cu.cuCtxCreate(None, 0, 1))
    assert int(ok(cu.cuCtxGetDevice())) == 1
    fails(launch(function), "INVALID_HANDLE")
    stream = ok(cu.cuStreamCreate(0))
    assert int(ok(cu.cuStreamGetCtx(stream))) == int(created)
    ok(cu.cuCtxDestroy(created))
    assert int(ok(cu.cuCtxGetCurrent())) == int(primary)
    fails(cu.cuStreamQuery(stream), "INVALID_HANDLE")
    ok(launch(function))
    ok(cu.cuDevicePrimaryCtxRelease(0))
    fails(cu.cuMemAlloc(4), "CONTEXT_IS_DESTROYED")


@simulated(memory_mb=8)
def test_memory_is_counted_and_described():
    open_context()
    base = int(ok(cu.cuMemAlloc(5 << 20)))
    assert base % 256 == 0
    assert ok(cu.cuMemGetInfo()) == [2 << 20, 8 << 20], "a block takes whole pages"
    fails(cu.cuMemAllocAsync(4 << 20, 0), "OUT_OF_MEMORY")
    assert list(map(int, ok(cu.cuMemGetAddressRange(base + 9)))) == [base, 5 << 20]
    memory_type = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
    assert ok(cu.cuPointerGetAttribute(memory_type, base)) == cu.CUmemorytype.CU_MEMORYTYPE_DEVICE
    fails(cu.cuMemsetD8(base + 1, 0, 5 << 20), "INVALID_VALUE")
    fails(cu.cuMemFree(base + 1), "INVALID_VALUE")
    ok(cu.cuMemFreeAsync(base, 0))
    fails(cu.cuPointerGetAttribute(memory_type, base), "INVALID_VALUE")
    assert ok(cu.cuPointerGetAttributes(1, [memory_type], base)) == [0]
    ok(cu.cuCtxSynchronize())
    assert ok(cu.cuMemGetInfo())[0] == 8 << 20


@simulated()
def test_kernels_and_functions_are_different_handles():
    open_context()
    library = ok(cu.cuLibraryLoadData(KERNELS.encode(), [], [], 0, [], [], 0))
    kernel = ok(cu.cuLibraryGetKernel(library, b"step_struct"))
    function = ok(cu.cuKernelGetFunction(kernel))
    assert ok(cu.cuKernelGetName(kernel)) == ok(cu.cuFuncGetName(function)) == b"step_struct"
    assert ok(cu.cuKernelGetParamInfo(kernel, 1)) == [8, 200]
    fails(cu.cuFuncGetParamInfo(function, 2), "INVALID_VALUE")
    fails(cu.cuFuncGetParamInfo(int(kernel), 0), "INVALID_HANDLE")
    ok(cu.cuFuncSetAttribute(function, SHARED_LIMIT, 100))
    ok(cu.cuKernelSetAttribute(SHARED_LIMIT, 200, kernel, 0))
    assert ok(cu.cuFuncGetAttribute(SHARED_LIMIT, function)) == 100


@simulated()
def test_large_shared_memory_needs_the_attribute():
    open_context()
    empty = load("empty")
    ok(launch(empty, shared=48 << 10))
    fails(launch(empty, shared=(48 << 10) + 1), "INVALID_VALUE")
    ok(cu.cuFuncSetAttribute(empty, SHARED_LIMIT, 227 << 10))
    ok(launch(empty, shared=227 << 10))
    fails(cu.cuFuncSetAttribute(empty, SHARED_LIMIT, 228 << 10), "INVALID_VALUE")


@simulated()
def test_calls_take_at_least_their_cost():
    open_context()
    start = time.monotonic()
    for _ in range(100):
        ok(cu.cuMemFree(ok(cu.cuMemAlloc(2 << 20))))
    assert time.monotonic() - start >= 100 * 66e-6


@simulated()
def test_a_forked_child_has_no_driver():
    open_context()
    if (child := os.fork()) == 0:
        os._exit(cu.cuInit(0)[0] * 10 + cu.cuMemAlloc(4)[0])
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 33
    ok(cu.cuMemAlloc(4))

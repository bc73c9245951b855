"""A launch-bound loop of three tiny kernels, written as any user of `cuda.bindings` would.

`python -m apex_gpu.job.demo.program [STEPS [ROUNDS]]` prints one line of JSON.
"""

import ctypes
import json
import operator
import sys
import time
from typing import Any

from cuda.bindings import driver

DRIVER = "libcuda.so.1"
THREADS = 32
LAYERS = 20
WORD = 2**32
# The order of these matters to the result, so a launch out of turn gives a wrong answer.
KERNELS = {
    "_ZN4demo5scaleEPjj": "mul.lo.u32",
    "_ZN4demo5shiftEPjj": "add.u32",
    "_ZN4demo4flipEPjj": "xor.b32",
}
SCALE, SHIFT, FLIP = KERNELS
STEP = [(SCALE, 1664525), (SHIFT, 1013904223)] * LAYERS + [(FLIP, 0x5BD1E995)]
PTX_HEADER = ".version 7.0\n.target sm_52\n.address_size 64\n"
PTX_KERNEL = """
.visible .entry {name}(.param .u64 values, .param .u32 operand)
{{
    .reg .b32 %r<5>;
    .reg .b64 %rd<5>;
    ld.param.u64 %rd1, [values];
    ld.param.u32 %r1, [operand];
    cvta.to.global.u64 %rd2, %rd1;
    mov.u32 %r2, %tid.x;
    mul.wide.u32 %rd3, %r2, 4;
    add.s64 %rd4, %rd2, %rd3;
    ld.global.u32 %r3, [%rd4];
    {instruction} %r4, %r3, %r1;
    st.global.u32 [%rd4], %r4;
    ret;
}}
"""
PTX = PTX_HEADER + "".join(
    PTX_KERNEL.format(name=name, instruction=instruction) for name, instruction in KERNELS.items()
)


class DriverError(Exception):
    pass


def check(result: tuple[Any, ...]) -> Any:
    if result[0] != driver.CUresult.CUDA_SUCCESS:
        raise DriverError(result[0].name)
    return result[-1]


def expected(value: int, steps: int) -> int:
    operations = {SCALE: operator.mul, SHIFT: operator.add, FLIP: operator.xor}
    for _ in range(steps):
        for name, operand in STEP:
            value = operations[name](value, operand) % WORD
    return value


def run(steps: int, rounds: int = 1) -> dict[str, Any]:
    device = check(driver.cuDeviceGet(0))
    check(driver.cuCtxSetCurrent(check(driver.cuDevicePrimaryCtxRetain(device))))
    module = check(driver.cuModuleLoadData(PTX.encode() + b"\0"))
    values = (ctypes.c_uint32 * THREADS)(*range(THREADS))
    memory = check(driver.cuMemAlloc(ctypes.sizeof(values)))
    check(driver.cuMemcpyHtoD(memory, ctypes.addressof(values), ctypes.sizeof(values)))

    address = ctypes.c_uint64(int(memory))
    operands = [ctypes.c_uint32(operand) for _, operand in STEP]
    parameters = [
        (ctypes.c_void_p * 2)(ctypes.addressof(address), ctypes.addressof(operand))
        for operand in operands
    ]
    launches = [
        (check(driver.cuModuleGetFunction(module, name.encode())), ctypes.addressof(pointers))
        for (name, _), pointers in zip(STEP, parameters, strict=True)
    ]
    stream = driver.CUstream(0)
    step_seconds = []
    for _ in range(rounds):
        start = time.perf_counter()
        for _ in range(steps):
            for kernel, pointers in launches:
                check(driver.cuLaunchKernel(kernel, 1, 1, 1, THREADS, 1, 1, 0, stream, pointers, 0))
        check(driver.cuCtxSynchronize())
        step_seconds.append((time.perf_counter() - start) / steps)

    check(driver.cuMemcpyDtoH(ctypes.addressof(values), memory, ctypes.sizeof(values)))
    check(driver.cuMemFree(memory))
    name = check(driver.cuDeviceGetName(256, device)).partition(b"\0")[0]
    return {
        "device": name.decode(errors="replace"),
        "simulated": hasattr(ctypes.CDLL(DRIVER), "apexSimulator"),
        "driver_version": check(driver.cuDriverGetVersion()),
        "launches": rounds * steps * len(STEP),
        "step_seconds": step_seconds,
        "values": list(values),
        "correct": all(values[at] == expected(at, rounds * steps) for at in (0, THREADS - 1)),
    }


def main(steps: int = 1000, rounds: int = 1) -> dict[str, Any]:
    try:
        ctypes.CDLL(DRIVER)
        check(driver.cuInit(0))
    except OSError:
        return {"no_gpu": f"there is no NVIDIA driver ({DRIVER})"}
    except DriverError as error:
        return {"no_gpu": f"cuInit gave {error}"}
    return run(steps, rounds)


if __name__ == "__main__":
    print(json.dumps(main(*map(int, sys.argv[1:3]))))

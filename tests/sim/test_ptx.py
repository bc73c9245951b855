"""The interpreter. Expected values follow the PTX manual's definitions."""

import time

import numpy as np
from cuda.bindings import driver as cu

from sim.driver import HEADER, KERNELS, fails, launch, load, mapped, ok, open_context
from sim.isolation import simulated

# Each leaves a result in %a: the instructions, and that result's low 32 or 64 bits.
RESULTS_32 = {
    "add.u32 %a, 0xffffffff, 2": 1,
    "sub.s32 %a, 1, 3": -2,
    "mul.hi.s32 %a, -2, 0x40000000": -1,
    "mul.hi.u32 %a, -2, 0x40000000": 0x3FFFFFFF,
    "div.s32 %a, -7, 2": -3,
    "rem.s32 %a, -7, 2": -1,
    "div.s32 %a, 0x80000000, -1": 0x80000000,
    "min.s32 %a, -1, 1": -1,
    "min.u32 %a, -1, 1": 1,
    "abs.s32 %a, -5": 5,
    "shr.s32 %a, -8, 1": -4,
    "shr.u32 %a, -8, 1": 0x7FFFFFFC,
    "shr.s32 %a, -8, 100": -1,
    "shl.b32 %a, 1, 32": 0,
    "not.b32 %a, 1": -2,
    "popc.b32 %a, -1": 32,
    "clz.b32 %a, 1": 31,
    "bfe.u32 %a, 0xabcd, 4, 8": 0xBC,
    "bfe.s32 %a, 0xabcd, 4, 8": 0xBC - 256,
    "cvt.s32.s8 %a, 0x80": -128,
    "cvt.rzi.s32.f32 %a, -2.7": -2,
    "cvt.rni.s32.f32 %a, 2.5": 2,
    "cvt.rmi.s32.f32 %a, -2.1": -3,
    "cvt.rzi.u32.f32 %a, -5.0": 0,
    "cvt.rzi.s32.f32 %a, 1e20": 0x7FFFFFFF,
    "cvt.rn.f32.u32 %a, 16777217": 0x4B800000,
    "add.f32 %a, 0f3F800000, 0.5": 0x3FC00000,
    "fma.rn.f32 %a, 0f3F800001, 0f3F7FFFFE, -1.0": 0xA8800000,
    "div.rn.f32 %a, 1.0, 3.0": 0x3EAAAAAB,
    "sqrt.rn.f32 %a, -1.0": 0x7FFFFFFF,
    "max.f32 %a, 0f7FFFFFFF, 1.0": 0x3F800000,
    "mul.ftz.f32 %a, 0f00000001, 1.0": 0,
    "setp.lt.s32 %p, -1, 0; selp.u32 %a, 7, 8, %p": 7,
    "setp.lt.u32 %p, -1, 0; selp.u32 %a, 7, 8, %p": 8,
    "setp.ne.f32 %p, 0f7FFFFFFF, 0.0; selp.u32 %a, 7, 8, %p": 8,
    "setp.neu.f32 %p, 0f7FFFFFFF, 0.0; selp.u32 %a, 7, 8, %p": 7,
    "setp.eq.u32 %p, 1, 1; setp.eq.and.u32 %p, 1, 1, !%p; mov.u32 %a, 1; @!%p mov.u32 %a, 2": 2,
    "st.u32 [%out], 5; atom.cas.b32 %a, [%out], 5, 9; ld.u32 %b, [%out]; add.u32 %a, %a, %b": 14,
    "st.u32 [%out], 5; atom.cas.b32 %a, [%out], 4, 9; ld.u32 %a, [%out]": 5,
    "st.u32 [%out], 5; red.global.inc.u32 [%out], 5; ld.u32 %a, [%out]": 0,
    "st.u8 [%out+1], 255; ld.s8 %a, [%out+1]": -1,
    ".local .align 8 .b8 x[8]; st.local.v2.u32 [x], {3, 4}; ld.local.u32 %a, [x+4]": 4,
    ".shared .u32 x; st.shared.u32 [x], 6; cvta.shared.u64 %w, x; ld.u32 %a, [%w]": 6,
    "mov.b64 %w, 0x500000006; mov.b64 {%b, %a}, %w": 5,
}
RESULTS_64 = {
    "mul.wide.s32 %w, -2, 0x40000000": -(2**31),
    "mad.wide.u32 %w, -1, 2, 3": 2**33 + 1,
    "mul.hi.u64 %w, -1, -1": -2,
    "cvt.u64.u32 %w, -1": 2**32 - 1,
    "cvt.s64.s32 %w, -1": -1,
    "cvt.f64.f32 %w, 1.5": 0x3FF8000000000000,
    "mov.u32 %a, 1; mov.u32 %b, 2; mov.b64 %w, {%a, %b}": 2**33 + 1,
}


def kernel(body, outside=""):
    return f"""{HEADER}{outside}.visible .entry test(.param .u64 out) {{
        .reg .pred %p; .reg .b32 %a, %b, %c; .reg .b64 %out, %w, %v;
        ld.param.u64 %out, [out]; {body}; }}"""


def run(body, out, outside="", **shape):
    ok(launch(load("test", kernel(body, outside)), out, **shape))
    return cu.cuCtxSynchronize()


@simulated()
def test_instructions():
    open_context()
    out = mapped(1, np.uint64)
    for results, bits, register in (RESULTS_32, 32, "%a"), (RESULTS_64, 64, "%w"):
        for body, expected in results.items():
            ok(run(f"{body}; st.global.b{bits} [%out], {register}", out))
            assert int(out[0]) % 2**bits == expected % 2**bits, (body, hex(out[0]))


@simulated()
def test_every_thread_of_a_grid_runs_once():
    open_context()
    out = mapped(5 * 6 * 7 * 2 * 3 * 4)
    index = "".join(
        f"mov.u32 %b, %n{name}.{axis}; mov.u32 %c, %{name}.{axis}; mad.lo.u32 %a, %a, %b, %c;"
        for name in ("ctaid", "tid")
        for axis in "zyx"
    )
    body = f"mov.u32 %a, 0; {index} mad.wide.u32 %w, %a, 4, %out; red.global.add.u32 [%w], 1"
    ok(run(body, out, grid=(5, 6, 7), block=(2, 3, 4)))
    assert (out == 1).all()


@simulated()
def test_barriers_and_dynamic_shared_memory():
    open_context()
    out = mapped(256)
    reverse = """.shared .u32 first; mov.u32 %a, %tid.x; mov.u32 %c, words;
        mad.lo.u32 %b, %a, 4, %c; st.shared.u32 [%b], %a; st.shared.u32 [first], 999; bar.sync 0;
        mad.lo.s32 %b, %a, -4, %c; ld.shared.u32 %b, [%b+1020];
        mad.wide.u32 %w, %a, 4, %out; st.global.u32 [%w], %b"""
    outside = ".extern .shared .align 4 .b8 words[];"
    ok(run(reverse, out, outside, block=(256, 1, 1), shared=1024))
    assert out.tolist() == list(range(255, -1, -1))


@simulated()
def test_a_cooperative_grid_is_resident_at_once():
    open_context()
    out = mapped()
    meet = """red.global.add.u32 [%out], 1;
        again: ld.acquire.gpu.u32 %a, [%out]; setp.lt.u32 %p, %a, 4096; @%p bra again"""
    address = np.array([out.ctypes.data], np.uint64)
    parameters = np.array([address.ctypes.data], np.uint64)
    function = load("test", kernel(meet))
    rest = 1, 1, 32, 1, 1, 0, 0, parameters.ctypes.data
    ok(cu.cuLaunchCooperativeKernel(function, 128, *rest))
    ok(cu.cuCtxSynchronize())
    assert out[0] == 4096
    fails(cu.cuLaunchCooperativeKernel(function, 10**6, *rest), "COOPERATIVE_LAUNCH_TOO_LARGE")


@simulated()
def test_kernels_can_wait_for_the_clock():
    open_context()
    spin = """mov.u64 %w, %globaltimer; add.u64 %w, %w, 20000000;
        again: nanosleep.u32 1000; mov.u64 %v, %globaltimer;
        setp.lt.u64 %p, %v, %w; @%p bra again"""
    start = time.monotonic()
    ok(run(spin, 0))
    assert time.monotonic() - start >= 0.02


@simulated()
def test_an_empty_kernel_finishes_on_the_largest_grid():
    open_context()
    ok(launch(load("empty"), grid=(2**31 - 1, 65535, 65535), block=(1024, 1, 1)))
    ok(cu.cuCtxSynchronize())


@simulated()
def test_faults_are_sticky_until_the_context_goes():
    faults = {
        "st.global.u32 [%out+4], 1": "ILLEGAL_ADDRESS",
        "ld.global.u32 %a, [%out+-4]": "ILLEGAL_ADDRESS",
        ".shared .b8 x[16]; ld.shared.u32 %a, [x+16]": "ILLEGAL_ADDRESS",
        "ld.global.u16 %a, [%out+1]": "MISALIGNED_ADDRESS",
        "trap": "LAUNCH_FAILED",
    }
    for body, error in faults.items():
        open_context()
        empty = load("empty")
        fails(run(body, int(ok(cu.cuMemAlloc(4)))), error)
        fails(launch(empty), error)
        fails(cu.cuMemAlloc(4), error)
        ok(cu.cuDevicePrimaryCtxReset(0))


def load_error(image):
    log, options = bytearray(256), cu.CUjit_option
    names = [options.CU_JIT_ERROR_LOG_BUFFER, options.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
    error = cu.cuModuleLoadDataEx(image, 2, names, [log, len(log)])[0]
    return error.name, log.partition(b"\0")[0].decode()


@simulated()
def test_what_is_unsupported_is_a_clear_load_error():
    open_context()
    problems = {
        "shfl.sync.idx.b32 %a, %b, 0, 31, -1": "unsupported instruction 'shfl.sync.idx.b32'",
        "add.rz.f32 %a, %a, %a": "unsupported instruction 'add.rz.f32'",
        "add.f16 %a, %a, %a": "unsupported instruction 'add.f16'",
        "mov.u32 %a, %smid": "unknown name '%smid'",
        "bra nowhere": "unknown name 'nowhere'",
        "add.u32 %a, %a": "expected ',' but found ';'",
    }
    for body, problem in problems.items():
        expected = "CUDA_ERROR_INVALID_PTX", f"PTX line 6: {problem}"
        assert load_error(kernel(body).encode()) == expected
    assert load_error(b"\x7fELF\x02")[0] == "CUDA_ERROR_NO_BINARY_FOR_GPU"


@simulated()
def test_truncated_text_is_refused_or_loaded():
    open_context()
    errors = {load_error(KERNELS[:end].encode() + b"\0")[0] for end in range(len(KERNELS))}
    assert errors == {"CUDA_SUCCESS", "CUDA_ERROR_INVALID_PTX"}

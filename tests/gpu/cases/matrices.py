"""cuBLAS and cuBLASLt calls whose shapes repeat while everything else changes."""

from concurrent.futures import ThreadPoolExecutor

import torch
from case import REPEATS, run_named_function
from tensors import DEVICE, random, show
from torch.nn import functional

DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64)


def products():
    results = []
    for _ in range(REPEATS):
        for dtype in DTYPES:
            left, right = random(2, 96, 96, dtype=dtype)
            stack = random(4, 32, 32, dtype=dtype)
            results += [left @ right, left.T @ right, left @ right.T, stack @ stack.mT]
            # Another alignment, a long inner dimension that is split, and vector calls.
            results += [left[1:, 1:] @ right[1:, 1:], left.view(2, -1) @ right.view(-1, 2)]
            results += [left @ right[0], left[0] @ right[0]]
        results.append(torch.view_as_real(torch.mm(*random(2, 32, 32, dtype=torch.complex64))))
    show("products", results)


def scalars():
    results = []
    for dtype in DTYPES:
        total, stack = random(64, 64, dtype=dtype), random(4, 32, 32, dtype=dtype)
        for repeat in range(2 * REPEATS):
            left, right = random(2, 64, 64, dtype=dtype)
            # Zero and one are special cases inside cuBLAS.
            alpha, beta = (0.5, 1, -0.25, 0)[repeat % 4], (0.5, 0, 1)[repeat % 3]
            results.append(total.addmm_(left, right, alpha=alpha, beta=beta).clone())
            results.append(torch.baddbmm(stack, stack, stack, alpha=repeat + 0.5, beta=beta))
    show("scalars", results)


def bias_and_epilogues():
    results = []
    for _ in range(REPEATS):
        for dtype in DTYPES[:3]:
            inputs, weight = random(2, 64, 64, dtype=dtype)
            for bias in random(2, 64, dtype=dtype):
                results += [functional.linear(inputs, weight, bias), inputs @ weight.T]
                for gelu in (False, True):
                    results.append(torch._addmm_activation(bias, inputs, weight.T, use_gelu=gelu))
        left, right = (10 * random(2, 64, 64)).to(torch.int8)
        results.append(torch._int_mm(left, right.T))
        if torch.cuda.get_device_capability() >= (8, 9):
            left, right = random(2, 64, 64, dtype=torch.float8_e4m3fn)
            scales = [random(1).abs().squeeze() for _ in range(2)]
            results.append(torch._scaled_mm(left, right.T, *scales, out_dtype=torch.bfloat16))
    show("epilogues", results)


def settings():
    """The handle's state changes while calls made under the old state are still queued."""
    results = []
    for _ in range(REPEATS):
        left, right = random(2, 128, 128)
        for library in ("cublas", "cublaslt"):
            torch.backends.cuda.preferred_blas_library(library)
            for relaxed in (True, False):
                torch.backends.cuda.matmul.allow_tf32 = relaxed
                torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = relaxed
                results += [left @ right, functional.linear(left, right, right[0])]
                results.append(left.half().view(8, -1) @ right.half().view(-1, 8))
    show("settings", results)


def chain(value, weight):
    for _ in range(REPEATS):
        value = functional.linear(value @ weight, weight, weight[0]).tanh()
    return value


def streams():
    value, weight = random(64, 64), random(64, 64) / 8
    previous, results = torch.cuda.current_stream(), []
    for stream in [torch.cuda.Stream(), torch.cuda.Stream(), previous] * REPEATS:
        stream.wait_stream(previous)
        with torch.cuda.stream(stream):
            value = chain(value, weight)
        results.append(value)
        previous = stream
    show("streams", results)


def threads():
    def work(job):
        value, weight, stream = job
        # A first kernel makes the context current in this thread.
        torch.zeros(1, device=DEVICE)
        with torch.cuda.stream(stream):
            for _ in range(REPEATS):
                value = chain(value, weight)
        return value

    shared = torch.cuda.current_stream()
    each_stream = (shared, shared, torch.cuda.Stream(), torch.cuda.Stream())
    jobs = [(random(64, 64), random(64, 64) / 8, stream) for stream in each_stream]
    torch.cuda.synchronize()
    with ThreadPoolExecutor(len(jobs)) as pool:
        results = list(pool.map(work, jobs))
    torch.cuda.synchronize()
    show("threads", results)


if __name__ == "__main__":
    run_named_function()

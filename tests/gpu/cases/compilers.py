"""Kernels that are compiled while the program runs."""

import torch
import triton
from case import REPEATS, run_named_function
from tensors import DEVICE, churn, random, show, train
from torch import nn
from triton import language as tl


def compiled_training(mode):
    # No biases: their reductions would be tuned by timing, so two plain runs could differ.
    layers = [nn.Linear(64, 64, bias=False), nn.GELU(), nn.Linear(64, 64, bias=False), nn.Tanh()]
    options = {"triton.cudagraphs": mode == "reduce-overhead", "triton.autotune_pointwise": False}
    model = torch.compile(nn.Sequential(*layers).to(DEVICE), options=options)
    show(mode, train(model, (churn(random(32, 64), 2) for _ in range(2 * REPEATS))))


def compile_default():
    compiled_training("default")


def compile_reduce_overhead():
    compiled_training("reduce-overhead")


@triton.jit
def scale_and_add(target, source, scale, length, block: tl.constexpr):
    offsets = tl.program_id(0) * block + tl.arange(0, block)
    inside = offsets < length
    total = tl.load(target + offsets, mask=inside) * scale + tl.load(source + offsets, mask=inside)
    tl.store(target + offsets, total, mask=inside)


def triton_kernel():
    total, results = random(4096), []
    for repeat in range(3 * REPEATS):
        length = 4096 - 16 * repeat
        grid = (triton.cdiv(length, 256),)
        scale_and_add[grid](total, churn(random(4096), 2), 0.5 + repeat / 64, length, block=256)
        results.append(total.clone())
    show("triton", results)


if __name__ == "__main__":
    run_named_function()

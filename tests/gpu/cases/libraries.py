"""NVIDIA's libraries, through PyTorch."""

import torch
from case import REPEATS, run_named_function
from tensors import DEVICE, churn, random, show, small_convnet, train
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

PRIMES = (17, 31, 61, 127, 131, 251, 257, 509, 521, 1009, 1021, 2039, 4093, 8191, 10007, 65537)


def cudnn():
    results = train(small_convnet(), (random(8, 3, 16, 16) for _ in range(REPEATS)))
    half = small_convnet().to(torch.bfloat16, memory_format=torch.channels_last)
    results += train(half, (random(8, 3, 16, 16, dtype=torch.bfloat16) for _ in range(REPEATS)))
    recurrent = nn.LSTM(32, 32).to(DEVICE)
    results += [recurrent(random(4, 8, 32))[0] for _ in range(REPEATS)]
    show("cudnn", results)


def cufft_primes():
    # Evicted plans unload their modules, and the driver hands the same handles out again.
    torch.backends.cuda.cufft_plan_cache.max_size = 2
    results = []
    for length in PRIMES:
        for _ in range(3):
            spectrum = torch.fft.fft(random(4, length, dtype=torch.complex64))
            results.append(torch.view_as_real(torch.fft.ifft(spectrum * spectrum)))
    show("cufft", results)


def cusolver():
    torch.backends.cuda.preferred_linalg_library("cusolver")
    results = []
    for _ in range(REPEATS):
        matrix = random(48, 48)
        positive = matrix @ matrix.T + torch.eye(48, device=DEVICE)
        results += [torch.linalg.cholesky(positive), torch.linalg.solve(positive, random(48, 4))]
        results += [*torch.linalg.qr(matrix), *torch.linalg.eigh(positive)]
        results += [torch.linalg.svdvals(matrix), torch.linalg.inv(random(4, 8, 8))]
    show("cusolver", results)


def cusparse():
    # Whole numbers add up exactly in any order, which cuSPARSE does not fix.
    pattern = (random(128, 128) > 1).float()
    results = []
    for _ in range(REPEATS):
        sparse = (pattern * (random(128, 128).abs().round() + 1)).to_sparse_csr()
        results += [sparse @ random(128, 32).round(), sparse @ random(128).round()]
        results.append((sparse @ sparse).to_dense())
    show("cusparse", results)


def attention(backend):
    results = []
    for _ in range(REPEATS):
        # One block of keys, so that the backward pass adds in a fixed order.
        inputs = [churn(random(2, 4, 64, 64, dtype=torch.bfloat16), 1) for _ in range(3)]
        inputs = [each.requires_grad_() for each in inputs]
        with sdpa_kernel(backend):
            output = nn.functional.scaled_dot_product_attention(*inputs, is_causal=True)
        results += [output, *torch.autograd.grad(output, inputs, torch.randn_like(output))]
    show(backend.name, results)


def flash_attention():
    attention(SDPBackend.FLASH_ATTENTION)


def efficient_attention():
    attention(SDPBackend.EFFICIENT_ATTENTION)


def cudnn_attention():
    attention(SDPBackend.CUDNN_ATTENTION)


if __name__ == "__main__":
    run_named_function()

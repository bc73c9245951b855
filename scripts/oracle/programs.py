"""Programs that call the driver's allocator all the time, for record_traces.py.

Each warms up, prints "ready", reads a number of seconds, steps for that long and prints how many
steps it took. A program is a generator that yields after every step.
"""

import itertools
import math
import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

Steps = Iterator[object]
DEVICE = os.environ.get("TRACE_DEVICE", "cuda")  # "cpu" checks the programs without a GPU


def unpooled_cupy() -> Any:
    if DEVICE == "cpu":
        import numpy

        return numpy
    import cupy

    cupy.cuda.set_allocator(None)
    return cupy


def pytorch(caching: bool) -> Any:
    if not caching:
        os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
    import torch

    torch.set_default_device(DEVICE)
    return torch


def waves(cp: Any, *shape: int) -> Any:
    return cp.sin(cp.arange(math.prod(shape), dtype="float32")).reshape(shape)


def relax(grid: Any) -> float:
    mean = (grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]) * 0.25
    change = float(abs(mean - grid[1:-1, 1:-1]).max())
    grid[1:-1, 1:-1] = mean
    return change


def cupy_stencil() -> Steps:
    grid = waves(unpooled_cupy(), 4096, 4096)
    while True:
        yield relax(grid)


def cupy_multigrid() -> Steps:
    """Phases: a while on each of several grids."""
    cp = unpooled_cupy()
    for side in itertools.cycle([1024, 4096, 2048, 6144, 512, 3072]):
        grid = waves(cp, side, side)
        for _ in range(40):
            yield relax(grid)


def cupy_krylov() -> Steps:
    """A basis that grows by one vector a step, until a restart."""
    cp = unpooled_cupy()
    diagonal = waves(cp, 1 << 19) + 2
    while True:
        basis = waves(cp, 1, 1 << 19) / 512
        for _ in range(80):
            vector = diagonal * basis[-1]
            vector = vector - (basis * (basis * vector).sum(axis=1)[:, None]).sum(axis=0)
            vector = vector / cp.sqrt((vector * vector).sum())
            basis = cp.concatenate([basis, vector[None]])
            yield None


def cupy_kmeans() -> Steps:
    """Phases: one data set after another, each of its own size."""
    cp = unpooled_cupy()
    while True:
        points = waves(cp, random.randrange(100_000, 400_000), 8)
        centres = points[:16].copy()
        for _ in range(25):
            distances = ((points[:, None] - centres[None]) ** 2).sum(axis=2)
            members = (distances.argmin(axis=1)[:, None] == cp.arange(16)).astype("float32")
            totals = (members[:, :, None] * points[:, None]).sum(axis=0)
            centres = totals / (members.sum(axis=0)[:, None] + 1)
            yield float(centres.sum())


def train(optimizer: Any, loss: Any) -> float:
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return float(loss.detach())


def resnet_steps(torch: Any, batch: int, side: int, validates: bool = False) -> Steps:
    import torchvision

    model = torchvision.models.resnet18(num_classes=10)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    for step in itertools.count(1):
        images, labels = torch.randn(batch, 3, side, side), torch.randint(10, (batch,))
        yield train(optimizer, torch.nn.functional.cross_entropy(model.train()(images), labels))
        for _ in range(16 if validates and step % 8 == 1 else 0):
            with torch.no_grad():
                score = float(model.eval()(torch.randn(3 * batch, 3, side, side)).sum())
            yield score


def encoder_steps(torch: Any, layers: int, width: int, lengths: range) -> Steps:
    layer = torch.nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True)
    model = torch.nn.Sequential(
        torch.nn.Embedding(8000, width),
        torch.nn.TransformerEncoder(layer, layers),
        torch.nn.Linear(width, 8000),
    )
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    while True:
        tokens = torch.randint(8000, (16, random.choice(lengths)))
        loss = torch.nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
        yield train(optimizer, loss)


def emptying(torch: Any, steps: Steps) -> Steps:
    for step in steps:
        torch.cuda.empty_cache()
        yield step


def generation(torch: Any, model: Any, batch: int, prompt: int) -> Steps:
    torch.set_grad_enabled(False)
    model.eval()
    while True:
        tokens, cache = torch.randint(1000, (batch, prompt + random.randrange(32))), None
        for _ in range(100):
            output = model(tokens, past_key_values=cache, use_cache=True)
            tokens, cache = output.logits[:, -1:].argmax(-1), output.past_key_values
            yield int(tokens[0, 0])


def gpt2_generate() -> Steps:
    torch = pytorch(caching=False)
    import transformers

    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6))
    return generation(torch, model, 4, 128)


def llama_generate() -> Steps:
    torch = pytorch(caching=False)
    import transformers

    config = transformers.LlamaConfig(
        hidden_size=1024,
        intermediate_size=4096,
        num_hidden_layers=4,
        num_attention_heads=16,
        num_key_value_heads=4,
    )
    return generation(torch, transformers.LlamaForCausalLM(config), 8, 256)


PROGRAMS: dict[str, Callable[[], Steps]] = {
    "cupy-stencil": cupy_stencil,
    "cupy-multigrid": cupy_multigrid,
    "cupy-krylov": cupy_krylov,
    "cupy-kmeans": cupy_kmeans,
    "resnet-emptied": lambda: emptying(torch := pytorch(True), resnet_steps(torch, 32, 128)),
    "encoder-emptied": lambda: emptying(
        torch := pytorch(True), encoder_steps(torch, 4, 512, range(32, 257, 8))
    ),
    "resnet-phases": lambda: resnet_steps(pytorch(False), 16, 96, validates=True),
    "encoder-lengths": lambda: encoder_steps(pytorch(False), 3, 512, range(32, 200)),
    "encoder-fixed": lambda: encoder_steps(pytorch(False), 2, 768, range(128, 129)),
    "gpt2-generate": gpt2_generate,
    "llama-generate": llama_generate,
}

if __name__ == "__main__":
    random.seed(0)
    steps = PROGRAMS[sys.argv[1]]()
    next(steps), next(steps)
    print("ready", flush=True)
    count, end = 0, float(input()) + time.monotonic()
    while time.monotonic() < end:
        next(steps)
        count += 1
    print(count, flush=True)
    os._exit(0)  # so that tearing down is no part of the trace

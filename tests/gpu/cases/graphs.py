"""Whole programs for `graphs`, which the shim has to find by itself."""

import sys
import time

import torch
from case import note, run_named_function, show_bytes
from torch import nn

MB = 1 << 20


def trainer(width=256, rows=64, layers=8):
    torch.manual_seed(0)
    blocks = [(nn.Linear(width, width), nn.GELU(), nn.Dropout(0.1)) for _ in range(layers)]
    model = nn.Sequential(*(layer for block in blocks for layer in block)).cuda()
    optimizer = torch.optim.AdamW(model.parameters())

    def train(steps, between=lambda: None):
        for _ in range(steps):
            loss = model(torch.randn(rows, width, device="cuda")).square().mean()
            between()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        weights = torch.cat([each.detach().flatten() for each in model.parameters()])
        show_bytes("weights", weights.cpu().numpy().tobytes())
        show_bytes("generator", torch.cuda.get_rng_state().numpy().tobytes())

    return train


def train(steps="20"):
    trainer()(int(steps))


def spawned():
    worker = torch.multiprocessing.get_context("spawn").Process(target=train)
    worker.start()
    worker.join()
    sys.exit(worker.exitcode)


def gpu_bound():
    matrix = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
    end = time.time() + 2
    while time.time() < end:
        (matrix @ matrix).sum().item()
    print("agent loaded:", any("apex" in name for name in sys.modules))


def needs_all_memory():
    """Between a replayed forward pass and its backward pass."""
    train = trainer(rows=4096)
    train(8)

    def take_all():
        torch.cuda.empty_cache()
        torch.empty(torch.cuda.mem_get_info()[0] - 64 * MB, dtype=torch.uint8, device="cuda")

    train(1, take_all)
    train(3)


def larger_than_the_allowance():
    trainer(width=512, rows=4096, layers=70)(80)
    note("reserved", torch.cuda.max_memory_reserved())


def pool_outlives_its_graphs():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 64), nn.Dropout(), nn.Linear(64, 64)).cuda()
    kept = []
    with torch.no_grad():
        for _ in range(2):
            for _ in range(5):
                result = model(torch.randn(8, 64, device="cuda"))
            show_bytes("result", result.cpu().numpy().tobytes())
            if start := sys.modules.get("_apex_agent.start"):
                kept.append(start.agent.runtime.memory.shared_pool())
            model[0].weight = nn.Parameter(model[0].weight * 2)


def capture_is_spoilt():
    """As if a library synchronized only when it is captured."""

    def spoil(*_):
        if torch.cuda.is_current_stream_capturing():
            torch.cuda.current_stream().synchronize()

    train = trainer()
    if start := sys.modules.get("_apex_agent.start"):
        start.agent.shim.mark_stack = spoil
    train(10)


if __name__ == "__main__":
    run_named_function()

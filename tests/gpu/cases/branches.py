"""Captured PyTorch graphs whose branches share the allocator's segments and reuse its blocks."""

import time

import torch
from case import run_named_function, show_bytes

REPLAYS = 20


def replay(step, fields, start, seconds):
    def outcome():
        for field, values in zip(fields, start, strict=True):
            field.copy_(values)
        for _ in range(REPLAYS):
            graph.replay()
        return torch.cat(fields).cpu().numpy().tobytes()

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    first, end = outcome(), time.monotonic() + float(seconds)
    while time.monotonic() < end:
        assert outcome() == first, "a later replay gave other bits"
    show_bytes("fields", first)


def captured(seconds):
    torch.manual_seed(0)
    start = [torch.randn(4096 * (1 + each % 3), device="cuda") for each in range(6)]
    fields = [each.clone() for each in start]

    def step():
        waves = [field * -0.5 for field in fields]
        for place, field in enumerate(fields):
            field.mul_(0.75).add_(waves[place])
            field[:4096].add_(waves[place - 1][-4096:] * 0.5)

    replay(step, fields, start, seconds)


def products(seconds):
    """cuBLAS and cuBLASLt calls, each followed by work that the next need not wait for."""
    torch.manual_seed(0)
    kinds = [torch.float16, *[torch.float32] * 4]
    start = [torch.randn(64, 256, device="cuda", dtype=kind) for kind in kinds]
    weights = [torch.randn(256, 256, device="cuda", dtype=kind) / 16 for kind in kinds]
    fields, waves = [each.clone() for each in start], [each.clone() for each in start]

    def step():
        torch.mm(fields[0], weights[0], out=waves[0])
        torch.addmm(weights[0][0], waves[0], weights[0], out=fields[0])
        for place in range(1, len(fields)):
            field, weight, wave = fields[place], weights[place], waves[place]
            if place % 2:
                torch.mm(field, weight, out=wave)
            else:
                torch.addmm(weight[0], field, weight, out=wave)
            for _ in range(3):
                field.mul_(0.75).add_(wave.mul_(0.5))

    replay(step, fields, start, seconds)


if __name__ == "__main__":
    run_named_function()

"""A captured PyTorch graph whose branches share the allocator's segments and reuse its blocks."""

import time

import torch
from case import run_named_function, show_bytes

REPLAYS = 20


def captured(seconds):
    torch.manual_seed(0)
    start = [torch.randn(4096 * (1 + each % 3), device="cuda") for each in range(6)]
    fields = [each.clone() for each in start]

    def step():
        waves = [field * -0.5 for field in fields]
        for place, field in enumerate(fields):
            field.mul_(0.75).add_(waves[place])
            field[:4096].add_(waves[place - 1][-4096:] * 0.5)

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


if __name__ == "__main__":
    run_named_function()

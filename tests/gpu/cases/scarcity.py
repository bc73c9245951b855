"""PyTorch with too little memory."""

import os
from itertools import pairwise

import torch
from case import note, run_named_function, show_bytes

MB = 1 << 20


def short_by_a_tenth():
    """Only under APEX is room made scarce, with one plain tensor."""
    weights = torch.eye(1024, device="cuda")
    (weights @ weights).sum().item()
    if "APEX_RUN" in os.environ:
        free, _ = torch.cuda.mem_get_info()
        filler = torch.empty(free - 2000 * MB, dtype=torch.uint8, device="cuda")
        note("filler", len(filler))
        # PyTorch's own cache, which it must get the chance to give up first.
        torch.empty(90 * MB, dtype=torch.uint8, device="cuda")
    pieces = [torch.full((25 * MB,), float(i), device="cuda") for i in range(22)]
    for piece, following in pairwise(pieces):
        following.add_(piece, alpha=0.5)
    show_bytes("product", (pieces[-1][:MB].view(1024, -1) @ weights).cpu().numpy().tobytes())
    note("retries", torch.cuda.memory_stats()["num_alloc_retries"])
    note("peak", torch.cuda.max_memory_allocated())


if __name__ == "__main__":
    run_named_function()

"""The benchmark's LoRA job, whose attention gradients are repeatable only when asked to be."""

import os

import torch
from case import run_named_function, show_bytes

from apex_gpu.bench.programs.interface import Settings
from apex_gpu.bench.programs.language import lora_fine_tune


def lora():
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)
    job = lora_fine_tune(Settings())
    for _ in range(10):
        show_bytes("loss", job.to_numpy(job.step()).tobytes())
    show_bytes("weights", b"".join(job.to_numpy(each).tobytes() for each in job.weights()))


if __name__ == "__main__":
    run_named_function()

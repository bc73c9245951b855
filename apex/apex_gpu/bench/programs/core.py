"""Programs that need PyTorch alone."""

from dataclasses import replace
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from apex_gpu.bench.programs.interface import Settings, Workload
from apex_gpu.bench.programs.torch_script import Inputs, Script


def transformer(script: Script, batch: int) -> tuple[Any, Inputs]:
    width, layers = script.settings.size((512, 6), (16, 1))
    with script.device:
        model = nn.Transformer(width, 8, layers, layers, 4 * width, batch_first=True)
    return model, lambda: (torch.randn(batch, 32, width), torch.randn(batch, 32, width))


def transformer_training(settings: Settings) -> Workload:
    script = Script(settings)
    model, inputs = transformer(script, batch=16)
    forward = script.compiled(model)
    return script.training(
        script.adamw(model.parameters()),
        lambda source, target: functional.mse_loss(forward(source, target), target),
        inputs,
    )


def transformer_inference(settings: Settings) -> Workload:
    script = Script(settings)
    model, inputs = transformer(script, batch=1)
    forward = script.compiled(model.eval())
    return script.inference(lambda source, target: forward(source, target), inputs)


def lstm_training(settings: Settings) -> Workload:
    script = Script(settings)
    length, batch, width = settings.size((64, 32, 256), (4, 2, 8))
    with script.device:
        cell = nn.LSTMCell(width, width)

    def compute_loss(sequence: Any, target: Any) -> Any:
        state = (torch.zeros_like(target), torch.zeros_like(target))
        for item in sequence:
            state = cell(item, state)
        return functional.mse_loss(state[0], target)

    return script.training(
        script.adamw(cell.parameters()),
        script.compiled(compute_loss),
        lambda: (torch.randn(length, batch, width), torch.randn(batch, width)),
    )


def elementwise(settings: Settings) -> Workload:
    script = Script(settings)
    scale, shift = torch.randn(2, 4096, device=script.device)
    repeats = settings.size(100, 2)

    def step(value: Any) -> Any:
        for _ in range(repeats):
            value = torch.tanh(value * scale + shift) + value * 0.99
        return value

    return script.inference(script.compiled(step), lambda: (torch.randn(4096),))


def graph_replay(settings: Settings) -> Workload:
    return elementwise(settings if settings.rehearsal else replace(settings, peer="graph"))


def launch_then_synchronize(settings: Settings) -> Workload:
    script = Script(settings)
    value = torch.zeros(1024, device=script.device)
    wait = torch.cuda.synchronize if script.on_gpu else torch.cpu.synchronize

    def step() -> Any:
        for _ in range(100):
            value.add_(1)
            wait()
        return value

    return script.inference(step)


def gpu_bound_training(settings: Settings) -> Workload:
    script = Script(settings)
    batch, width = settings.size((8192, 4096), (8, 16))
    with script.device:
        blocks = [(nn.Linear(width, width), nn.LayerNorm(width), nn.GELU()) for _ in range(6)]
        model = nn.Sequential(*(layer for block in blocks for layer in block))
        inputs, target = torch.randn(2, batch, width)
    forward = script.compiled(model)

    def compute_loss() -> Any:
        with script.autocast():
            return functional.mse_loss(forward(inputs), target)

    return script.training(script.adamw(model.parameters()), compute_loss)

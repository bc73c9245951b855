"""Denoising with a latent-diffusion U-Net: residual blocks, a time embedding and attention."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from apex_gpu.bench.programs.interface import Settings, Workload
from apex_gpu.bench.programs.torch_script import Script

TIME_WIDTH = 512


def convolution(inputs: int, outputs: int) -> Any:
    return nn.Sequential(nn.GroupNorm(32, inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, 1, 1))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, attends: bool) -> None:
        super().__init__()
        self.first, self.second = convolution(inputs, outputs), convolution(outputs, outputs)
        self.time = nn.Sequential(nn.SiLU(), nn.Linear(TIME_WIDTH, outputs))
        self.shortcut = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else nn.Identity()
        self.norm = nn.LayerNorm(outputs)
        self.attention = nn.MultiheadAttention(outputs, 8, batch_first=True) if attends else None

    def forward(self, image: Any, time: Any) -> Any:
        hidden = self.first(image) + self.time(time)[:, :, None, None]
        image = self.shortcut(image) + self.second(hidden)
        if self.attention is None:
            return image
        tokens = self.norm(image.flatten(2).transpose(1, 2))
        attended, _ = self.attention(tokens, tokens, tokens, need_weights=False)
        return image + attended.transpose(1, 2).reshape(image.shape)


class Level(nn.Module):
    """Two blocks down, the coarser levels, and three blocks up."""

    def __init__(self, inputs: int, widths: list[int], attends: bool) -> None:
        super().__init__()
        width, *coarser = widths
        self.down = nn.ModuleList(Block(size, width, attends) for size in (inputs, width))
        self.shrink = nn.Conv2d(width, width, 3, 2, 1)
        self.inner = Level(width, coarser, True) if coarser else Block(width, width, True)
        joined = width + (coarser[0] if coarser else width)
        self.up = nn.ModuleList(Block(size, width, attends) for size in (joined, width, width))

    def forward(self, image: Any, time: Any) -> Any:
        for block in self.down:
            image = block(image, time)
        inner = functional.interpolate(self.inner(self.shrink(image), time), scale_factor=2)
        image = torch.cat([image, inner], dim=1)
        for block in self.up:
            image = block(image, time)
        return image


class UNet(nn.Module):
    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.time = nn.Embedding(1000, TIME_WIDTH)
        self.entry = nn.Conv2d(4, widths[0], 3, 1, 1)
        self.levels = Level(widths[0], widths, attends=False)
        self.exit = convolution(widths[0], 4)

    def forward(self, latent: Any, timestep: Any) -> Any:
        return self.exit(self.levels(self.entry(latent), self.time(timestep)))


def unet_sampling(settings: Settings) -> Workload:
    script = Script(settings)
    widths, side, dtype = settings.size(
        ([320, 640, 1280], 64, torch.bfloat16), ([32, 32], 8, torch.float32)
    )
    with script.device:
        model = script.compiled(UNet(widths).to(dtype).eval())
        timesteps = torch.tensor([[750], [250]])

    def step(latent: Any) -> Any:
        for timestep in timesteps:
            latent = latent - 0.5 * model(latent, timestep)
        return latent

    return script.inference(step, lambda: (torch.randn(2, 4, side, side, dtype=dtype),))

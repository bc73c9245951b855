"""A policy-gradient loop that reads each action back with .item()."""

import math
from typing import Any

import torch
from torch import nn

from apex_gpu.bench.programs.interface import Settings, Workload
from apex_gpu.bench.programs.torch_script import Script


def swing(angle: float, speed: float, action: int) -> tuple[float, float]:
    """The environment, on the CPU: a pendulum pushed left, right or not at all."""
    speed += 0.05 * (10 * math.sin(angle) + 4 * (action - 1))
    return angle + 0.05 * speed, speed


def policy_gradient(settings: Settings) -> Workload:
    script = Script(settings)
    with script.device:
        policy = nn.Sequential(
            nn.Linear(2, 128), nn.Tanh(), nn.Linear(128, 128), nn.Tanh(), nn.Linear(128, 3)
        )

    def episode_loss() -> Any:
        angle, speed = 0.1, 0.0
        log_chances, rewards = [], []
        for _ in range(settings.size(32, 4)):
            observation = torch.tensor([angle, speed], device=script.device)
            choice = torch.distributions.Categorical(logits=policy(observation))
            action = choice.sample()
            log_chances.append(choice.log_prob(action))
            angle, speed = swing(angle, speed, action.item())
            rewards.append(math.cos(angle))
        returns = torch.tensor(rewards, device=script.device).flip(0).cumsum(0).flip(0)
        return -(torch.stack(log_chances) * (returns - returns.mean())).sum()

    return script.training(script.adamw(policy.parameters()), episode_loss)

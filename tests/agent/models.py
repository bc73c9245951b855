"""Small models and loops for the scenes."""

import torch
from torch import nn

from agent.harness import DEVICE

WIDTH = 16


def batch(rows=8, **options):
    return torch.randn(rows, WIDTH, device=DEVICE, **options)


def autocast():
    return torch.autocast(DEVICE, torch.bfloat16)


class Net(nn.Module):
    def __init__(self, dropout=0.0, norm=False):
        super().__init__()
        self.first, self.second = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.norm = nn.BatchNorm1d(WIDTH) if norm else nn.Identity()
        self.dropout = nn.Dropout(dropout)
        self.scale = 1.5
        self.to(DEVICE)

    def forward(self, x):
        hidden = self.dropout(torch.tanh(self.norm(self.first(x))))
        return self.second(hidden * self.scale).sin()


class Recurrent(Net):
    """Uses its input and its weights several times."""

    def forward(self, x):
        hidden = x
        for _ in range(3):
            hidden = torch.tanh(self.first(hidden) * x) + self.second.weight.sum(0)
        return hidden


class WithFeatures(Net):
    """Returns a tensor that it also uses."""

    def forward(self, x):
        features = torch.tanh(self.first(x))
        return features, self.second(features).square().mean()


def gradients(*models):
    return [p.grad if p.grad is None else p.grad.clone() for m in models for p in m.parameters()]


def update(*models):
    """Returns the gradients, and the state after a step of plain descent."""
    found = gradients(*models)
    for model in models:
        torch.optim.SGD(model.parameters(), lr=0.05).step()
        model.zero_grad()
    return found, [x.clone() for model in models for x in model.state_dict().values()]

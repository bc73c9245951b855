"""Random models and training loops, whose Python state changes at random moments."""

import contextlib
import os
import random

import pytest
import torch
from torch import nn
from torch.nn import functional

from agent.harness import DEVICE, compare
from agent.models import WIDTH, autocast, batch, update

pytestmark = pytest.mark.slow

STEPS = 24
SEEDS = range(int(os.environ.get("APEX_TEST_SEEDS", "16")))
SETTINGS = {}


class Gated(nn.Module):
    power = 2

    def __init__(self):
        super().__init__()
        self.linear, self.scale, self.repeats = nn.Linear(WIDTH, WIDTH), 0.5, 1

    def forward(self, x):
        for _ in range(self.repeats):
            x = x + self.linear(x).sigmoid() ** self.power * x * self.scale
        return x + SETTINGS["shift"]


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(WIDTH))

    def forward(self, x):
        self.last = x.detach().abs().mean()
        if self.training:
            self.mean.lerp_(x.detach().mean(0).float(), 0.1)
        return x - self.mean


LAYERS = [
    lambda: nn.Linear(WIDTH, WIDTH),
    lambda: nn.LayerNorm(WIDTH),
    lambda: nn.BatchNorm1d(WIDTH),
    lambda: nn.Dropout(0.2),
    nn.GELU,
    Gated,
    Remembering,
]


class Model(nn.Module):
    def __init__(self, chance):
        super().__init__()
        layers = [Gated(), *(chance.choice(LAYERS)() for _ in range(chance.randint(1, 4)))]
        self.layers = nn.ModuleList(layers + chance.sample(layers, chance.randint(0, 1)))
        self.head = nn.Linear(WIDTH, WIDTH)
        self.to(DEVICE)

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x, self.head(x.tanh())


def change_state(model, chance, stack):
    gated, layer = model.layers[0], chance.choice(model.layers)
    weight = chance.choice(list(model.layers.parameters()))
    patch = stack.enter_context(pytest.MonkeyPatch.context())
    hooks = torch.nn.modules.module
    changes = [
        lambda: setattr(gated, "scale", chance.random()),
        lambda: setattr(gated, "repeats", chance.randint(1, 3)),
        lambda: patch.setattr(Gated, "power", 3),
        lambda: SETTINGS.update(shift=chance.random()),
        lambda: layer.train(not layer.training),
        lambda: model.layers.append(nn.Tanh()),
        lambda: weight.requires_grad_(not weight.requires_grad),
        lambda: setattr(weight, "data", weight.data * 0.9),
        lambda: setattr(gated.linear, "bias", nn.Parameter(batch(1)[0])),
        lambda: layer.register_forward_hook(lambda module, inputs, output: output * 1.5),
        lambda: layer.register_forward_pre_hook(lambda module, inputs: inputs[0] * 0.5),
        lambda: stack.enter_context(hooks.register_module_forward_pre_hook(halve_for_linear)),
        lambda: patch.setattr(nn.Linear, "forward", lambda self, x: x @ self.weight),
        lambda: patch.setattr(functional, "linear", lambda x, weight, bias=0: x @ weight + bias),
        lambda: patch.setattr(Gated, "forward", lambda self, x: self.linear(x) * x),
        lambda: patch.setattr(torch.Tensor, "tanh", lambda x: x.sin()),
        lambda: torch.manual_seed(chance.randrange(100)),
    ]
    chance.choice(changes)()


def halve_for_linear(module, inputs):
    return inputs[0] / 2 if isinstance(module, nn.Linear) else None


def train_once(model, style, rows, is_mixed):
    x = batch(rows).requires_grad_(style == "penalty")
    with autocast() if is_mixed else contextlib.nullcontext():
        features, result = model(x)
        if style == "twice":
            result = result + model(x * 2)[1]
        elif style == "chained":
            result = model(result.float())[1]
        elif style == "tied":
            result = functional.linear(result, model.layers[0].linear.weight)
        elif style == "features":
            result = result * features
    loss = result.float().square().mean()
    if style == "penalty":
        loss = loss + torch.autograd.grad(loss, x, create_graph=True)[0].square().sum()
    elif style == "retained":
        loss.backward(retain_graph=True)
    loss.backward()
    return loss, features


STYLES = ("twice", "chained", "tied", "features", "penalty", "retained")


def scene_for(seed):
    def scene():
        chance = random.Random(seed)
        SETTINGS["shift"] = 0.1
        model, is_mixed = Model(chance), chance.random() < 0.4
        with contextlib.ExitStack() as stack:
            for step in range(STEPS):
                is_late = step > 3
                if is_late and chance.random() < 0.2:
                    change_state(model, chance, stack)
                rows = 5 if is_late and chance.random() < 0.15 else 8
                if is_late and chance.random() < 0.15:
                    with torch.no_grad():
                        yield model(batch(rows))
                style = chance.choice(STYLES) if is_late and chance.random() < 0.2 else ""
                yield train_once(model, style, rows, is_mixed)
                if chance.random() < 0.8:
                    yield update(model), [getattr(each, "last", None) for each in model.layers]

    return scene


@pytest.mark.parametrize("seed", SEEDS)
def test_same_as_eager(seed):
    compare(scene_for(seed))

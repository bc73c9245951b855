"""What the PyTorch cases share."""

import torch
from case import show_bytes
from torch import nn

DEVICE = "cuda"

torch.manual_seed(0)
torch.backends.cudnn.deterministic = True


def random(*shape, dtype=torch.float32):
    return torch.randn(*shape, device=DEVICE).to(dtype)


def churn(tensor, times=6):
    """Leaves a backlog of in-place kernels whose order matters."""
    for step in range(times):
        tensor.mul_(0.75).add_(step)
    return tensor


def show(name, tensors):
    """Call it last: reading a tensor waits for everything queued."""
    for index, tensor in enumerate(tensors):
        host = tensor.detach().cpu().contiguous().flatten()
        assert host.isfinite().all(), f"{name} {index} is not finite, so its hash shows nothing"
        show_bytes(f"{name} {index}", host.view(torch.uint8).numpy().tobytes())


def perceptron(width=64):
    layers = [nn.Linear(width, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh()]
    return nn.Sequential(*layers, nn.Linear(width, width)).to(DEVICE)


def small_convnet():
    layers = [nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [nn.Conv2d(16, 16, 3, padding=1, groups=4), nn.ReLU(), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 4)).to(DEVICE)


def train(model, batches):
    """Returns the losses and the weights."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    losses = []
    for batch in batches:
        optimizer.zero_grad()
        loss = (model(batch) - 1).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach().clone())
    return [torch.stack(losses), *model.parameters()]

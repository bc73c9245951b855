"""torchvision's models."""

import torch
from torch.nn import functional
from torchvision import models

from apex_gpu.bench.programs.interface import Settings, Workload
from apex_gpu.bench.programs.torch_script import Script


def resnet50_inference(settings: Settings) -> Workload:
    script = Script(settings)
    side, dtype = settings.size((224, torch.float16), (32, torch.float32))
    with script.device:
        forward = script.compiled(models.resnet50().to(dtype).eval())
    return script.inference(
        lambda image: forward(image), lambda: (torch.randn(1, 3, side, side, dtype=dtype),)
    )


def resnet18_training(settings: Settings) -> Workload:
    script = Script(settings)
    batch = settings.size(64, 2)
    with script.device:
        model = script.checked(models.resnet18(num_classes=10))
    forward = script.compiled(model)
    return script.training(
        torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9),
        lambda images, labels: functional.cross_entropy(forward(images), labels),
        lambda: (torch.randn(batch, 3, 32, 32), torch.randint(10, (batch,))),
    )


def inception_graph(settings: Settings) -> Workload:
    script = Script(settings)
    side = settings.size(299, 75)
    with script.device:
        model = models.inception_v3(aux_logits=False, init_weights=False).eval()
        image = torch.randn(1, 3, side, side)
    # With the default weights the signal fades, and the output would hide a wrong order.
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    # The input alternates, so that a value left from the step before is a wrong one.
    return script.inference(lambda: model(image.neg_()))

"""timm's and torchvision's models."""

from typing import Any

import torch
from torch.nn import functional
from torchvision import models

from apex_gpu.bench.programs.interface import Settings, Workload
from apex_gpu.bench.programs.torch_script import Script

CLASSES = 100


def from_timm(name: str, **options: Any) -> Any:
    import timm

    return timm.create_model(name, num_classes=CLASSES, **options)


def training(
    script: Script, model: Any, batch: int, side: int, sgd: bool = False, autocast: bool = False
) -> Workload:
    model, batch = script.checked(model.to(script.device)), script.settings.size(batch, 2)
    optimizer = (
        torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, weight_decay=1e-4)
        if sgd
        else script.adamw(model.parameters())
    )

    def compute_loss(images: Any, labels: Any) -> Any:
        with torch.autocast(script.device.type, torch.bfloat16, enabled=autocast):
            return functional.cross_entropy(model(images), labels)

    def inputs() -> tuple[Any, ...]:
        return torch.randn(batch, 3, side, side), torch.randint(CLASSES, (batch,))

    return script.training(optimizer, compute_loss, inputs)


def inference(
    script: Script, model: Any, side: int, dtype: Any = torch.float32, key: str = ""
) -> Workload:
    """`key` names the output, for a model that returns several."""
    script.checked(model.to(script.device, dtype))
    # With batch norm's initial statistics the signal fades, and every output would be the same.
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model(torch.randn(2, 3, side, side, dtype=dtype, device=script.device))
    model.eval()
    return script.inference(
        lambda image: model(image)[key] if key else model(image),
        lambda: (torch.randn(1, 3, side, side, dtype=dtype),),
    )


def vit_training(settings: Settings) -> Workload:
    script = Script(settings)
    return training(script, from_timm("vit_tiny_patch16_224"), 16, 224, autocast=True)


def convnext_training(settings: Settings) -> Workload:
    script = Script(settings)
    model = from_timm("convnext_tiny", drop_path_rate=0.1)
    return training(script, model, 32, settings.size(64, 32), autocast=True)


def swin_inference(settings: Settings) -> Workload:
    return inference(Script(settings), from_timm("swin_tiny_patch4_window7_224"), 224)


def efficientnet_inference(settings: Settings) -> Workload:
    side = settings.size(224, 64)
    return inference(Script(settings), from_timm("efficientnet_b0"), side, torch.float16)


def mobilevit_inference(settings: Settings) -> Workload:
    return inference(Script(settings), from_timm("mobilevit_s"), settings.size(256, 64))


def mobilenet_training(settings: Settings) -> Workload:
    script = Script(settings)
    return training(script, models.mobilenet_v3_small(num_classes=CLASSES), 32, 96, sgd=True)


def shufflenet_training(settings: Settings) -> Workload:
    script = Script(settings)
    model = models.shufflenet_v2_x1_0(num_classes=CLASSES)
    return training(script, model, 64, 64, sgd=True, autocast=True)


def densenet_inference(settings: Settings) -> Workload:
    return inference(Script(settings), models.densenet121(), settings.size(224, 64))


def deeplab_inference(settings: Settings) -> Workload:
    script = Script(settings)
    model = models.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None)
    return inference(script, model, settings.size(256, 64), key="out")

"""Training a ResNet with Lightning, on augmented images of CIFAR-10's size and number."""

from tempfile import TemporaryDirectory
from typing import Any

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset
from torchvision import models
from torchvision.transforms import v2

from apex_gpu.bench.programs.interface import Settings, Workload
from apex_gpu.bench.programs.torch_script import Script

CLASSES, BATCH = 10, 64


class Images(Dataset):
    """Noise, which is brighter in a higher class."""

    def __init__(self, count: int, *augmentations: Any) -> None:
        self.labels = torch.randint(CLASSES, (count,), dtype=torch.uint8)
        noise = torch.randint(200, (count, 3, 32, 32), dtype=torch.uint8)
        self.images = noise + 5 * self.labels.view(-1, 1, 1, 1)
        self.transform = v2.Compose([*augmentations, v2.ToDtype(torch.float32, scale=True)])

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.transform(self.images[index]), int(self.labels[index])


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.model = models.resnet18(num_classes=CLASSES)

    def training_step(self, batch: Any, index: int) -> Any:
        images, labels = batch
        loss = functional.cross_entropy(self.model(images), labels)
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch: Any, index: int) -> None:
        images, labels = batch
        logits = self.model(images)
        self.log("val_loss", functional.cross_entropy(logits, labels), prog_bar=True)
        self.log("val_accuracy", (logits.argmax(1) == labels).float().mean(), prog_bar=True)

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.SGD(self.parameters(), lr=0.02, momentum=0.9, weight_decay=5e-4)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.trainer.max_epochs)
        return [optimizer], [schedule]


def fit(settings: Settings) -> Workload:
    script = Script(settings)
    count = max(BATCH, round(settings.size(50_000, BATCH) * settings.scale))
    epochs, workers = settings.size((10, 6), (2, 1))
    loading = {"num_workers": workers, "persistent_workers": True, "pin_memory": script.on_gpu}

    def job() -> Any:
        lightning.seed_everything(0, workers=True)
        training = Images(count, v2.RandomCrop(32, padding=4), v2.RandomHorizontalFlip())
        with TemporaryDirectory() as folder:
            trainer = lightning.Trainer(
                accelerator=script.device.type,
                devices=1,
                # One process, without a search for MPI or a cluster's scheduler.
                plugins=[LightningEnvironment()],
                max_epochs=epochs,
                logger=CSVLogger(folder),
                callbacks=[ModelCheckpoint(folder, monitor="val_loss", save_last=True)],
            )
            trainer.fit(
                script.checked(Classifier()),
                DataLoader(training, BATCH, shuffle=True, drop_last=True, **loading),
                DataLoader(Images(count // 5), BATCH, **loading),
            )
        return torch.tensor([float(figure) for figure in trainer.callback_metrics.values()])

    return script.workload(job)

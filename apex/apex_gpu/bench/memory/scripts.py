"""The Python programs. The argument names one. They print as figure.cuh describes."""

import hashlib
import json
import sys
import time
from collections.abc import Callable
from statistics import median
from typing import Any

ROUNDS, WARM_UP_SECONDS, ROUND_SECONDS = 5, 0.6, 0.1
CHECKED_STEPS = 8


def wait_for_turn() -> None:
    print("ready", flush=True)
    input()


def figure(
    name: str,
    step: Callable[[], Any],
    synchronize: Callable[[], object],
    as_bytes: Callable[[Any], bytes],
    warm_up: float = WARM_UP_SECONDS,
) -> None:
    """The digest is of the first steps, as the later ones differ in number."""

    def repeat(seconds: float) -> float:
        start, steps = time.perf_counter(), 0
        while time.perf_counter() - start < seconds:
            step()
            step()
            synchronize()
            steps += 2
        return (time.perf_counter() - start) / steps

    digest = hashlib.sha256(b"".join(as_bytes(step()) for _ in range(CHECKED_STEPS))).hexdigest()
    repeat(warm_up)
    seconds = median(repeat(ROUND_SECONDS) for _ in range(ROUNDS))
    print(json.dumps({"name": name, "seconds": seconds, "digest": digest}), flush=True)


def cupy_without_its_pool() -> None:
    import cupy

    wait_for_turn()
    cupy.cuda.set_allocator(None)

    def measure(megabytes: int) -> None:
        x = cupy.linspace(0, 1, megabytes << 18, dtype=cupy.float32)
        figure(
            f"{megabytes} MB arrays",
            lambda: cupy.sqrt(x * x + 1) * 0.5 - x,
            cupy.cuda.Device().synchronize,
            lambda result: bytes(result[::997].get()),
        )

    measure(4)
    measure(64)


def _training(names: dict[str, bool], depth: int, batch: int, side: int, warm_up: float) -> None:
    """`names` says for each figure whether its steps end in empty_cache()."""
    import torch
    from torchvision import models

    # The first optimizer imports much of PyTorch, which is no part of the turn.
    torch.optim.SGD([torch.zeros(1)], lr=0).zero_grad()
    wait_for_turn()
    torch.backends.cudnn.deterministic = True

    def measure(name: str, empties_cache: bool) -> None:
        torch.manual_seed(0)
        with torch.device("cuda"):
            model = getattr(models, f"resnet{depth}")(num_classes=10)
            images, labels = torch.randn(batch, 3, side, side), torch.randint(10, (batch,))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.001)

        def step() -> Any:
            loss = torch.nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            if empties_cache:
                torch.cuda.empty_cache()
            return loss.detach()

        figure(name, step, torch.cuda.synchronize, lambda t: t.cpu().numpy().tobytes(), warm_up)

    for each in names.items():
        measure(*each)


def empty_cache() -> None:
    _training({"with empty_cache()": True, "without": False}, 18, 64, 64, warm_up=1)


def whole_program() -> None:
    _training({"a step": False}, 50, 64, 224, warm_up=1.2)


if __name__ == "__main__":
    globals()[sys.argv[1]]()

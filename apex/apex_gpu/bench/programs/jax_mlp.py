"""A small network trained in JAX, eagerly and under jit."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import numpy as jnp

from apex_gpu.bench.programs.interface import Settings, Workload


def loss_of(weights: list[Any], inputs: Any) -> Any:
    hidden = inputs
    for weight in weights:
        hidden = jnp.tanh(hidden @ weight)
    return jnp.mean((hidden - inputs) ** 2)


def update(weights: list[Any], inputs: Any) -> tuple[list[Any], Any]:
    loss, slopes = jax.value_and_grad(loss_of)(weights, inputs)
    return [weight - 0.01 * slope for weight, slope in zip(weights, slopes, strict=True)], loss


def training(settings: Settings, advance: Callable[..., Any]) -> Workload:
    device = jax.devices("cpu" if settings.rehearsal else "gpu")[0]
    width = settings.size(256, 8)
    values = np.random.default_rng(0).standard_normal((7, width, width), np.float32) / width**0.5
    inputs, *weights = (jax.device_put(value, device) for value in values)

    def step() -> Any:
        nonlocal weights
        weights, loss = advance(weights, inputs)
        return loss

    return Workload(
        step=step,
        wait=lambda: jax.block_until_ready(weights),
        weights=lambda: weights,
        to_numpy=np.asarray,
        gpu_name=device.device_kind,
        gpu_uuid=None,
        framework=f"JAX {jax.__version__}",
    )


def eager(settings: Settings) -> Workload:
    return training(settings, update)


def jitted(settings: Settings) -> Workload:
    return training(settings, jax.jit(update))

"""Starts the agent once PyTorch is ready for it."""

import os
import sys
from typing import TYPE_CHECKING

from .errors import describe, raise_if_from_signal
from .shim import Shim

if TYPE_CHECKING:
    from .agent import Agent

TORCH_VERSIONS = ("2.11", "2.12", "2.13")

agent: "Agent | None" = None


def torch_is_ready() -> bool:
    torch = sys.modules.get("torch")
    if not torch or getattr(torch.__spec__, "_initializing", False):
        return False
    return bool(torch.cuda.is_initialized())


def wake(shim_path: str) -> None:
    global agent
    shim = agent.shim if agent else Shim(shim_path)
    try:
        if not agent:
            if not torch_is_ready():
                shim.wake_after(0)
                return
            version = sys.modules["torch"].__version__
            if ".".join(version.split(".")[:2]) not in TORCH_VERSIONS:
                shim.step_aside(f"PyTorch {version} is not supported")
                return
            from .agent import Agent
            from .cuda import Cuda

            agent = Agent(shim, Cuda(shim), os.environ.get("APEX_GRAPHS") == "always")
        agent.wake()
    except Exception as error:
        raise_if_from_signal(error)
        (agent.stop if agent else shim.step_aside)(describe(error))

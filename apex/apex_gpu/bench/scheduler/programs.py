"""The programs of `apex bench scheduler`, and how each is started."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pynvml

from apex_gpu.bench.catalog import VISION, WORKER
from apex_gpu.bench.workspace import Skipped, Workspace
from apex_gpu.services.scheduler.access.tools import find_tool

HERE = Path(__file__).parent


@dataclass(frozen=True)
class SchedulerProgram:
    name: str
    about: str
    arguments: str = ""  # of streams.c
    simulated_arguments: str = ""  # the simulator interprets every thread
    builder: str = ""  # in their place, for the Python worker


# fmt: off
PROGRAMS = (
    SchedulerProgram("chain", "one chain of tiny kernels, each with new arguments",
                     "chains 1 1", "chains 1 1"),
    SchedulerProgram("chains", "eight such chains, taking turns on one stream",
                     "chains 8 1", "chains 8 1"),
    SchedulerProgram("slow-chains", "the same with kernels of about 5 us",
                     "chains 8 1500", "chains 8 4"),
    SchedulerProgram("stencil", "heat in eight coupled 256x256 fields",
                     "stencil 8 256", "stencil 8 4"),
    SchedulerProgram("stencil-graph", "the same, captured as a graph by the program",
                     "stencil 8 256 captured", "stencil 8 4 captured"),
    SchedulerProgram("inception-graph", "Inception v3, batch 1, captured with torch.cuda.graph",
                     builder=".vision:inception_graph"),
)
# fmt: on


def command_for(program: SchedulerProgram, space: Workspace) -> list[str]:
    """Raises Skipped."""
    space.require_gpu()
    simulated = space.simulated
    if not program.builder:
        arguments = program.simulated_arguments if simulated else program.arguments
        module = HERE / "kernels.ptx" if simulated else _machine_code(space)
        return [str(space.compile(HERE / "streams.c")), str(module), *arguments.split()]
    if simulated:
        raise Skipped("PyTorch needs a real GPU")
    space.require_modules(VISION)
    return [space.python, "-m", WORKER, program.builder, json.dumps({"peer": "graph"})]


def _machine_code(space: Workspace) -> Path:
    """What the driver makes of PTX cannot be analysed."""
    cubin, ptxas = space.folder / "kernels.cubin", find_tool("ptxas")
    if not ptxas:
        raise Skipped("it needs ptxas, from the CUDA toolkit or the nvidia-cuda-nvcc wheel")
    major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(pynvml.nvmlDeviceGetHandleByIndex(0))
    command = [ptxas, f"-arch=sm_{major}{minor}", str(HERE / "kernels.ptx"), "-o", str(cubin)]
    if not cubin.exists() and subprocess.run(command, capture_output=True, timeout=60).returncode:
        raise Skipped(f"ptxas cannot compile for sm_{major}{minor}")
    return cubin

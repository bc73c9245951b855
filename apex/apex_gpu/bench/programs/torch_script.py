"""The lines that every PyTorch program shares, and the two hand-made speed-ups used as peers."""

import itertools
import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from apex_gpu.bench.programs.interface import Settings, Workload

# How many different inputs a program cycles through.
BATCHES = 53

Step = Callable[..., Any]
Inputs = Callable[[], tuple[Any, ...]]  # makes up one step's arguments


class Script:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.on_gpu = not settings.rehearsal
        self.device = torch.device("cuda" if self.on_gpu else "cpu")
        self._weights: list[Any] = []
        self._models: list[Any] = []
        torch.manual_seed(0)
        # So that two plain runs agree. Unlike use_deterministic_algorithms, it adds no kernels.
        torch.backends.cudnn.deterministic = True
        if settings.deterministic:
            os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
            torch.use_deterministic_algorithms(True)

    def checked(self, model: Any) -> Any:
        """Has all its parameters and buffers compared, and not only those that are trained."""
        self._models.append(model)
        return model

    def state(self) -> list[Any]:
        tensors = [*self._weights]
        for model in self._models:
            tensors += [*model.parameters(), *model.buffers()]
        generators = [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if self.on_gpu else [])]
        return [*dict.fromkeys(tensors), *generators]

    def compiled(self, model: Any) -> Any:
        if self.settings.peer == "compile":
            return torch.compile(model, mode="reduce-overhead")
        return model

    def autocast(self) -> Any:
        capturing = self.settings.peer == "graph"
        return torch.autocast(self.device.type, torch.bfloat16, cache_enabled=not capturing)

    def adamw(self, parameters: Iterable[Any]) -> Any:
        return torch.optim.AdamW(parameters, lr=1e-4, capturable=self.settings.peer == "graph")

    def training(self, optimizer: Any, compute_loss: Step, inputs: Inputs = tuple) -> Workload:
        self._weights = [weight for group in optimizer.param_groups for weight in group["params"]]

        def step(*batch: Any) -> Any:
            optimizer.zero_grad()
            loss = compute_loss(*batch)
            loss.backward()
            optimizer.step()
            return loss.detach()

        return self.workload(step, inputs)

    def inference(self, step: Step, inputs: Inputs = tuple) -> Workload:
        return self.workload(torch.no_grad()(step), inputs)

    def workload(self, step: Step, inputs: Inputs = tuple) -> Workload:
        """The inputs are made beforehand and on the device, so that a step is the model's work."""
        with self.device:
            batches = itertools.cycle([inputs() for _ in range(BATCHES)])
        run = captured(step) if self.settings.peer == "graph" else step
        gpu = torch.cuda.get_device_properties(0) if self.on_gpu else None
        return Workload(
            step=lambda: run(*next(batches)),
            wait=torch.cuda.synchronize if self.on_gpu else torch.cpu.synchronize,
            weights=self.state,
            to_numpy=to_numpy,
            gpu_name=gpu.name if gpu else "none",
            gpu_uuid=f"GPU-{gpu.uuid}" if gpu else None,
            framework=f"PyTorch {torch.__version__}",
            profile=kernel_times,
        )


def to_numpy(tensor: Any) -> Any:
    host = tensor.detach().cpu()
    # Widening keeps every bit of bfloat16, which numpy lacks.
    return (host.float() if host.dtype == torch.bfloat16 else host).numpy()


def kernel_times(work: Callable[[], None]) -> list[tuple[str, float]]:
    with torch.profiler.profile() as profiler:
        work()
    with TemporaryDirectory() as folder:
        trace = Path(folder, "trace.json")
        profiler.export_chrome_trace(str(trace))
        events = json.loads(trace.read_bytes())["traceEvents"]
    return [(each["name"], each["dur"] / 1e6) for each in events if each.get("cat") == "kernel"]


def captured(step: Step) -> Step:
    """Captures the whole step on its first call, and replays it from then on."""
    graph = torch.cuda.CUDAGraph()
    output = None
    static_inputs: list[Any] = []

    def replay(*inputs: Any) -> Any:
        nonlocal output
        if output is None:
            static_inputs.extend(each.clone() for each in inputs)
            # One eager step creates the optimizer's state and the libraries' handles.
            stream = torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                first = step(*static_inputs)
            with torch.cuda.graph(graph, stream=stream):
                output = step(*static_inputs)
            return first
        for static, given in zip(static_inputs, inputs, strict=True):
            static.copy_(given)
        graph.replay()
        return output

    return replay

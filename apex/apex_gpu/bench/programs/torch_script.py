"""The lines that every PyTorch program shares, and the two hand-made speed-ups used as peers."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from apex_gpu.bench.programs.interface import Settings, Workload

Step = Callable[[], Any]


class Script:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.on_gpu = not settings.rehearsal
        self.device = torch.device("cuda" if self.on_gpu else "cpu")
        self.weights: list[Any] = []
        torch.manual_seed(0)
        # So that two plain runs agree. Unlike use_deterministic_algorithms, it adds no kernels.
        torch.backends.cudnn.deterministic = True

    def compiled(self, model: Any) -> Any:
        if self.settings.peer == "compile":
            return torch.compile(model, mode="reduce-overhead")
        return model

    def autocast(self) -> Any:
        capturing = self.settings.peer == "graph"
        return torch.autocast(self.device.type, torch.bfloat16, cache_enabled=not capturing)

    def adamw(self, parameters: Iterable[Any]) -> Any:
        return torch.optim.AdamW(parameters, lr=1e-4, capturable=self.settings.peer == "graph")

    def training(self, optimizer: Any, compute_loss: Step) -> Workload:
        self.weights = [weight for group in optimizer.param_groups for weight in group["params"]]

        def step() -> Any:
            optimizer.zero_grad()
            loss = compute_loss()
            loss.backward()
            optimizer.step()
            return loss.detach()

        return self.workload(step)

    def inference(self, step: Step) -> Workload:
        return self.workload(torch.no_grad()(step))

    def workload(self, step: Step) -> Workload:
        gpu = torch.cuda.get_device_properties(0) if self.on_gpu else None
        return Workload(
            step=captured(step) if self.settings.peer == "graph" else step,
            wait=torch.cuda.synchronize if self.on_gpu else torch.cpu.synchronize,
            weights=lambda: self.weights,
            # Widening to float32 keeps every bit of the 16-bit types, which numpy lacks.
            to_numpy=lambda tensor: tensor.detach().float().cpu().numpy(),
            gpu_name=gpu.name if gpu else "none",
            gpu_uuid=f"GPU-{gpu.uuid}" if gpu else None,
            framework=f"PyTorch {torch.__version__}",
            profile=kernel_times,
        )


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

    def replay() -> Any:
        nonlocal output
        if output is None:
            # One eager step creates the optimizer's state and the libraries' handles.
            stream = torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                first = step()
            with torch.cuda.graph(graph, stream=stream):
                output = step()
            return first
        graph.replay()
        return output

    return replay

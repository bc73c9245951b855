"""The benchmark programs themselves, on the CPU at tiny sizes."""

import importlib

import pytest

from apex_gpu.bench import programs
from apex_gpu.bench.architectures.catalog import ARCHITECTURES
from apex_gpu.bench.catalog import LAUNCH_BOUND, select_programs
from apex_gpu.bench.programs.interface import Settings
from apex_gpu.bench.programs.worker import Worker

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "program", [*select_programs(LAUNCH_BOUND), *ARCHITECTURES], ids=lambda each: each.name
)
def test_outputs_change_at_every_step_and_repeat_from_run_to_run(program):
    for name in program.needs:
        pytest.importorskip(name)
    module, function = program.builder.split(":")
    build = getattr(importlib.import_module(module, programs.__name__), function)
    first, second = (Worker(build(Settings(rehearsal=True))).check(3) for _ in range(2))
    assert first["finite"] and first["outputs_change"]
    assert first["digest"] == second["digest"]


@pytest.mark.parametrize("changed", ["buffer", "frozen weight", "generator"])
def test_the_digest_covers_more_than_what_is_trained(changed):
    torch = pytest.importorskip("torch")
    from apex_gpu.bench.programs.torch_script import Script

    script = Script(Settings(rehearsal=True))
    model = script.checked(torch.nn.BatchNorm1d(2).requires_grad_(False).eval())
    worker = Worker(script.inference(model, lambda: (torch.randn(4, 2),)))
    before = worker.check(1)["digest"]
    assert worker.digest(weights=True)["digest"] == before
    if changed == "generator":
        torch.rand(1)
    else:
        (model.num_batches_tracked if changed == "buffer" else model.bias).add_(1)
    assert worker.digest(weights=True)["digest"] != before

"""The only test of the governor on a real GPU. It must never be given a way to set anything."""

import importlib.util
import json
import os
import sys

import pytest

from gpu.harness import CASES

# It trains until the dry run has spoken on the stderr that they share.
TRAINING = """
import pathlib, sys, time, torch
model = torch.nn.Sequential(*(
    layer for _ in range(8) for layer in (torch.nn.Linear(4096, 4096), torch.nn.ReLU())
)).cuda()
optimizer = torch.optim.AdamW(model.parameters())
batch, deadline = torch.randn(2048, 4096, device="cuda"), time.monotonic() + 20
while time.monotonic() < deadline and "dry run" not in pathlib.Path(sys.argv[1]).read_text():
    optimizer.zero_grad()
    loss = model(batch).square().mean()
    loss.backward()
    optimizer.step()
    loss.item()
"""


def test_steps_drive_a_dry_run_that_calls_no_setter(runner):
    if not importlib.util.find_spec("torch"):
        pytest.skip("needs torch")
    calls, report = runner.folder / "nvml-calls", runner.folder / "report.json"
    command = [sys.executable, CASES / "read_only_apex.py", calls, "run", "--report", report]
    command += ["--govern", "5", "--dry-run", "--", sys.executable, "-c", TRAINING]
    command.append(runner.folder / "dry-run" / "stderr")
    runner.take_the_machine()
    run = runner.start("dry-run", list(map(os.fspath, command)), {"APEX_GOVERN_WINDOW": "1.5"})
    run.finish()

    said, called = (run.folder / "stderr").read_text(), calls.read_text()
    print(said, called, sep="\n")
    assert "REFUSED" not in called and "read nvmlDeviceGetTotalEnergyConsumption" in called
    result = json.loads(report.read_text())
    [status] = result["governing"]
    print(json.dumps(status))
    assert not result["simulated"] and result["steps"] > 10
    assert status["dry_run"] and status["changes"] == 0
    assert status["settings"] and "would now try" in said

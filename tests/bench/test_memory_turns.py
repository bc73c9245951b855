"""The memory benchmarks need a GPU, so a stand-in speaks their protocol here."""

import sys

import pytest

from apex_gpu.bench.contenders import select_contenders
from apex_gpu.bench.memory.table import memory_lines
from apex_gpu.bench.memory.turns import MemoryResult, run_contenders
from apex_gpu.bench.workspace import Workspace

PROGRAM = """import json, os, sys, time
from apex_gpu.job.demo.program import main
print("ready", flush=True)
input()
fault = os.environ.get("FAULT", "")
time.sleep(1000 * (fault == "hang"))
assert fault != "crash", "it broke"
main(1)
print(json.dumps({"name": "a step", "seconds": 0.5, "digest": f"1{fault}"}))"""


@pytest.mark.slow
def test_each_contender_has_a_turn_and_fails_alone(sim_env, tmp_path):
    space = Workspace(tmp_path, sim_env, sys.executable, 5, machine=None, simulated=True)
    faults = [f"{fault}:plain:FAULT={fault}" for fault in ("hang", "crash", "wrong")]
    contenders = select_contenders("run", faults)
    turns = run_contenders("pair", [sys.executable, "-c", PROGRAM], contenders, space)
    text = "\n".join(memory_lines(MemoryResult("pair", "a stand-in", turns=turns)))
    assert "500 ms (1.00x)" in text and text.count("DIFFERS") == 1
    assert "run: 0 of 1 allocations from the pool" in text
    assert "hang FAILED: it did not finish" in text and "crash FAILED: AssertionError" in text

"""Two ranks on one GPU, which NCCL takes for two hosts."""

import pytest

from gpu.harness import python_case


@pytest.mark.parametrize("case", ["ddp", "fsdp"])
def test_two_ranks(runner, case):
    outcome = runner.same_bits_under_lag(python_case(f"distributed:{case}"))
    ranks = [process for process in outcome.report["processes"] if process["launches"]]
    assert sorted(process["rank"] for process in ranks) == [0, 1]
    for process in ranks:
        assert any("nccl" in kernel["name"].lower() for kernel in process["kernels"])
        assert process["launches_deferred"] > 0, outcome.account()

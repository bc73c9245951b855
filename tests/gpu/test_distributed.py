"""Two ranks on one GPU, which NCCL takes for two hosts."""

import pytest

from gpu.harness import GRAPHS, python_case

# DDP rebuilds its buckets in the second step, and replay needs a few more to begin.
STEPS_WITH_GRAPHS = 20


def ranks_of(outcome):
    ranks = [process for process in outcome.report["processes"] if process["launches"]]
    assert sorted(process["rank"] for process in ranks) == [0, 1]
    return ranks


def same_bits_with_graphs(runner, case):
    command = [*python_case(f"distributed:{case}"), str(STEPS_WITH_GRAPHS)]
    return runner.same_bits(command, GRAPHS)


@pytest.mark.parametrize("case", ["ddp", "fsdp"])
def test_two_ranks(runner, case):
    outcome = runner.same_bits_under_lag(python_case(f"distributed:{case}"))
    for process in ranks_of(outcome):
        assert any("nccl" in kernel["name"].lower() for kernel in process["kernels"])
        assert process["launches_deferred"] > 0, outcome.account()


def test_ddp_is_replayed_with_the_same_bits(runner):
    outcome = same_bits_with_graphs(runner, "ddp")
    assert outcome.report["calls_replayed"] > 0, outcome.account()
    for process in ranks_of(outcome):
        assert process["launches_replayed"] > 0, outcome.account()


def test_fsdp_keeps_its_bits_whether_it_is_replayed_or_not(runner):
    outcome = same_bits_with_graphs(runner, "fsdp")
    for process in ranks_of(outcome):
        assert process["features"]["graphs"]["reason"] not in ("disabled", "no_agent", "no_pytorch")

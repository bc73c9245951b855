import sys
from pathlib import Path

import pytest

from gpu.harness import GRAPHS, python_case

AGENT_TESTS = Path(__file__).parents[1] / "agent"
DECIDING = {"APEX_ENABLE": "graphs"}


def reason(outcome):
    [process] = outcome.report["processes"]
    return process["features"]["graphs"]


@pytest.mark.parametrize(
    "tests",
    [
        "test_scenes.py -k 'not profiler'",
        # A real profiler ends replay for the process.
        "test_scenes.py -k profiler",
        "test_differential.py",
    ],
)
def test_the_hazards_with_real_graphs(runner, tests):
    pytest.importorskip("torch")
    options = "-q -x --tb=short --show-capture=no -p no:benchmark -p no:cacheprovider"
    command = [
        "sh",
        "-c",
        f'exec "$0" -m pytest {options} "$1"/{tests}',
        sys.executable,
        AGENT_TESTS,
    ]
    outcome = runner.start("apex", command, DECIDING, under_apex=True).finish()
    assert outcome.report["calls_replayed"] > 0


@pytest.mark.parametrize("allocator", ["", "expandable_segments:True"])
def test_replay_begins_with_the_third_call(runner, allocator):
    env = {"PYTORCH_CUDA_ALLOC_CONF": allocator} if allocator else {}
    outcome = runner.same_bits(python_case("graphs:train"), GRAPHS, env)
    # One more call is a spot check.
    assert outcome.report["calls_replayed"] == 17, reason(outcome)


def test_a_spawned_worker_is_replayed(runner):
    assert runner.same_bits(python_case("graphs:spawned"), GRAPHS).report["calls_replayed"] > 0


def test_a_gpu_bound_process_never_loads_the_agent(runner):
    outcome = runner.same_bits(python_case("graphs:gpu_bound"), DECIDING)
    assert outcome.lines == ["agent loaded: False"]


def test_a_pool_is_used_again_after_its_graphs_have_gone(runner):
    outcome = runner.same_bits(python_case("graphs:pool_outlives_its_graphs"), GRAPHS)
    assert outcome.report["calls_replayed"] == 7, reason(outcome)


def test_a_failed_capture_leaves_the_program_unharmed(runner):
    outcome = runner.same_bits(python_case("graphs:capture_is_spoilt"), GRAPHS)
    assert "its capture failed" in reason(outcome)["detail"]


def test_a_large_graph_takes_the_place_of_eagers_activations(runner):
    outcome = runner.same_bits(python_case("graphs:larger_than_the_allowance"), GRAPHS)
    assert outcome.report["calls_replayed"] > 70, reason(outcome)
    assert int(outcome.notes["reserved"]) <= int(outcome.plain_notes["reserved"]) + 10**9


def test_the_graphs_go_before_memory_runs_out(runner):
    runner.take_the_machine()
    command = python_case("graphs:needs_all_memory")
    expected = runner.start("plain", command).finish()
    outcome = runner.start("apex", command, GRAPHS, under_apex=True).finish()
    assert outcome.lines == expected.lines
    assert outcome.report["calls_replayed"] > 0
    assert reason(outcome)["reason"] == "memory_returned"

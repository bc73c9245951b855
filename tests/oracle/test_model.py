"""The model and its benchmark, on made-up programs whose best policy is known."""

import json

import numpy as np
import pytest

from apex_gpu.bench.oracle.benchmark import POOL_CAP, Frontier, compare
from apex_gpu.bench.oracle.replay import replay
from apex_gpu.bench.oracle.rivals import foresight, plain_cache
from apex_gpu.bench.oracle.traces import HELD_OUT
from apex_gpu.services.oracle.costs import PRICE
from apex_gpu.services.oracle.model import SuffixModel
from apex_gpu.services.oracle.window import CALL, next_uses

MIB, SYNC = 2**20, 0


def trace(events, gap=1e-3, sync_wait=0.0):
    calls = np.zeros(len(events), CALL)
    calls["bytes"] = events
    calls["wait"] = sync_wait * (calls["bytes"] == SYNC)
    calls["time"] = (gap + calls["wait"]).cumsum() - calls["wait"]
    return calls


def growing_cache(sync_wait):
    sizes = range(8 * MIB, 8 * MIB + 300 * 4096, 4096)
    steps = ((size + 4096, -size, MIB, -MIB, SYNC) for size in sizes)
    return trace([event for step in steps for event in step], sync_wait=sync_wait)


def test_a_free_is_paired_with_the_allocation_that_takes_its_block():
    assert next_uses(np.array([-1, -1, -2, 1, -1, 1, 1, 1, 3])).tolist() == [
        6,
        3,
        9,
        9,
        5,
        9,
        9,
        9,
        9,
    ]


def test_a_repeating_step_never_misses():
    calls = trace([MIB, 64 * MIB, -MIB, 2 * MIB, -64 * MIB, -2 * MIB] * 200)
    assert replay(calls, SuffixModel()).misses == 0


def test_a_growing_size_is_allocated_during_a_wait_and_its_old_blocks_go():
    calls = growing_cache(sync_wait=1e-3)
    oracle, plain = replay(calls, SuffixModel()), plain_cache(calls, POOL_CAP)
    assert plain.misses > 200 and oracle.misses < 10
    assert plain.mean_bytes > 500 * MIB
    assert 8 * MIB / 6 < oracle.mean_bytes < 10 * MIB  # which includes the block allocated ahead
    assert foresight(calls, PRICE).misses == 0


@pytest.mark.parametrize("sync_wait", [0, 10e-6])
def test_nothing_is_hidden_in_a_wait_that_is_too_short(sync_wait):
    calls = growing_cache(sync_wait)
    misses = plain_cache(calls, POOL_CAP).misses
    assert replay(calls, SuffixModel()).misses == foresight(calls, PRICE).misses == misses


def test_changing_shapes_keep_their_reuse_within_a_step_and_nothing_after_it():
    sizes = np.random.default_rng(0).integers(32 * MIB, 64 * MIB, 600)
    calls = trace(np.outer(sizes, [1, -1] * 4).ravel())
    oracle, plain = replay(calls, SuffixModel()), plain_cache(calls, POOL_CAP)
    assert oracle.misses == plain.misses
    assert oracle.mean_bytes < 64 * MIB < plain.mean_bytes / 10


def test_a_phase_that_ended_leaves_nothing_held():
    calls = trace([200 * MIB, -200 * MIB] * 100 + [MIB, -MIB] * 900)
    assert plain_cache(calls, POOL_CAP).peak_bytes > 200 * MIB
    oracle = replay(calls, SuffixModel())
    assert (oracle.misses, oracle.peak_bytes) == (0, MIB)


def test_a_plain_cache_is_matched_at_its_best_cap():
    frontier = Frontier(trace([MIB, -MIB] * 400))
    assert frontier.at(0).misses == 300
    assert frontier.bytes_missing(0) == pytest.approx(MIB / 2, rel=0.01)
    assert frontier.misses_holding(MIB) == 0
    assert frontier.misses_holding(MIB / 4) == pytest.approx(150, rel=0.01)
    assert Frontier(growing_cache(0)).bytes_missing(0) is None


@pytest.mark.parametrize("name", HELD_OUT)
@pytest.mark.slow
def test_it_halves_a_plain_caches_misses_or_bytes_on_held_out_traces(name):
    assert compare(name).meets_goal


def test_the_benchmark_prints_and_saves_each_trace(apex, tmp_path):
    done = apex("bench", "oracle", "--only", "thrust-sort,cupy-kmeans", "--json", "out.json")
    assert "thrust-sort (tuning)" in done.stdout and "cupy-kmeans" in done.stdout
    saved = json.loads((tmp_path / "out.json").read_text())["traces"]
    assert [each["held_out"] for each in saved] == [False, True]
    refused = apex("bench", "oracle", "--only", "nothing")
    assert refused.returncode and "no trace is called 'nothing'" in refused.stderr

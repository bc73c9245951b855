"""Random multi-threaded programs give the same memory and return codes with and without APEX."""

import os

import pytest

SEEDS = range(1, 1 + int(os.environ.get("DIFFERENTIAL_SEEDS", "6")))

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seed", SEEDS)
def test_random_program(run_each_build, seed):
    def run(mode, order):
        for path in run_each_build.segment_paths():
            path.unlink()
        return run_each_build(
            "random.calls",
            seed,
            mode=mode,
            APEX_SIM_DEVICES=3,
            APEX_SIM_SEED=order,
            APEX_SIM_QUEUE_DEPTH=4 if seed % 2 else 1024,
            APEX_LAG_US=30,
        )

    expected = run("plain", 0).stdout
    assert ":1 " in expected and ":400 " in expected, "it should make invalid calls too"
    for order, mode in enumerate(["plain", "default", "always", "lag"], start=4 * seed):
        result = run(mode, order)
        assert result.stdout == expected, mode
        if mode != "plain":
            assert result.state.counters["pool_hits"] >= 5
        if mode in ("always", "lag"):
            assert result.state.counters["launches_deferred"] >= 20

"""The memory features' scenes. Their cases, in programs/pool.c, run from test_cases.py."""

import pytest

MB = 1 << 20


@pytest.mark.parametrize("what", ["a_busy_gpu", "a_capture"])
def test_the_timer_frees_only_when_that_is_safe(run_each_build, what):
    run_each_build(f"pool.the_timer_leaves_{what}_alone")


@pytest.mark.parametrize(
    "call", ["cuMemCreate", "cuMemAddressReserve", "cuMemMap", "cuMemSetAccess"]
)
def test_compress_falls_back_to_plain_memory(run, call):
    run("pool.compress_falls_back", APEX_ENABLE="compress", APEX_SIM_FAIL=f"{call}:0:2")


@pytest.mark.parametrize("refusals", [None, 2])
def test_spill(run_each_build, refusals):
    result = run_each_build(
        "pool.spill",
        refusals or 0,
        APEX_ENABLE="spill",
        APEX_SIM_MEMORY_MB=64,
        APEX_SPILL_MB=24,
        APEX_SPILL_REFUSALS=refusals,
    )
    assert result.state.counters["peak_spilled_bytes"] == 20 * MB


@pytest.mark.parametrize("helps", [0, 1])
def test_l2_stays_only_where_it_measures_faster(run, helps):
    run("pool.l2", helps, APEX_ENABLE="l2")


@pytest.mark.parametrize("function", ["cuCtxRecordEvent", "cuCtxGetId"])
def test_a_missing_function_turns_the_pool_off(run, function):
    state = run("pool.one_off_free_is_real", APEX_SIM_HIDE=function).state
    assert state.features["pool"].reason == "missing_function"
    assert state.counters["frees"] == 10

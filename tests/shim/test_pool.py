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


def test_l2_times_whole_steps(run_each_build):
    run_each_build("pool.l2_times_whole_steps", APEX_ENABLE="l2")


def test_spill_lets_pytorch_retry_first(run):
    run("pool.spill_lets_pytorch_retry_first", APEX_ENABLE="spill", APEX_SIM_MEMORY_MB=64)


@pytest.mark.parametrize(
    ("variable", "value", "reason"),
    [
        ("APEX_DISABLE", "pool", "disabled"),
        ("APEX_POOL_MB", "0", "disabled"),
        ("APEX_OBSERVE", "1", "observing"),
        ("NV_SANITIZER_INJECTION_PORT_BASE", "1", "debugger"),
        ("CUDA_INJECTION64_PATH", "tool.so", "profiler"),
        ("APEX_SIM_HIDE", "cuCtxRecordEvent", "missing_function"),
        ("APEX_SIM_HIDE", "cuCtxGetId", "missing_function"),
    ],
)
def test_the_pool_steps_aside_and_memory_is_still_counted(run, variable, value, reason):
    assert run("pool.holds_nothing", **{variable: value}).state.features["pool"].reason == reason


@pytest.mark.parametrize("text", ["", "-1", "0x", "9" * 30])
def test_a_cap_that_is_no_number_is_ignored(run, text):
    run("pool.reuses_the_exact_size", APEX_POOL_MB=text)

"""The pool, `compress` and `spill` against the real driver."""

from apex_gpu.bench.memory.turns import driver_flags
from gpu.harness import LAG, python_case
from gpu.test_nvcc_programs import compiled

MB = 1 << 20
# The plain twin is on the GPU too, and the pool would otherwise stand back.
ALWAYS = {"APEX_POOL": "always"}


def in_turns(runner, command, env):
    """For cases that depend on how much memory is free. Returns the outcome under APEX."""
    runner.take_the_machine()
    expected = runner.start("plain", command).finish()
    outcome = runner.start("apex", command, LAG | env, under_apex=True).finish()
    runner.assert_same(expected, outcome, command)
    return outcome


def test_the_pool_keeps_the_drivers_contract(runner):
    command = [*compiled(runner, "memory.cu", *driver_flags()), "contract"]
    [process] = runner.same_bits_under_lag(command, ALWAYS).report["processes"]
    assert process["features"]["pool"] == {"reason": "active", "detail": ""}
    assert process["pool_hits"] >= 30


def test_the_pool_gives_memory_back(runner):
    command = [*compiled(runner, "memory.cu", *driver_flags()), "giving_back"]
    [process] = in_turns(runner, command, ALWAYS).report["processes"]
    assert process["pool_peak_held_bytes"] >= 512 * MB
    assert process["pool_held_bytes"] == process["oom_count"] == 0


def test_compressible_memory_holds_the_same_bits(runner):
    command = [*compiled(runner, "memory.cu", *driver_flags()), "large_temporaries"]
    outcome = runner.same_bits_under_lag(command, ALWAYS | {"APEX_ENABLE": "compress"})
    [process] = outcome.report["processes"]
    assert process["peak_compressible_bytes"] >= 34 * MB, process["features"]


def test_pytorch_spills_after_its_own_retry(runner):
    settings = {"APEX_ENABLE": "spill", "APEX_SPILL_MB": "2048"}
    outcome = in_turns(runner, python_case("scarcity:short_by_a_tenth"), settings)
    [process] = outcome.report["processes"]
    assert process["peak_spilled_bytes"] >= 200 * MB
    assert int(outcome.notes["retries"]) > 0
    assert process["peak_tensor_bytes"] == int(outcome.notes["peak"])

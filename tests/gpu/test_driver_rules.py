"""Rules of the driver that the simulator can only assume."""

import pytest

from gpu.test_nvcc_programs import compiled


def test_dropping_graphs_spoils_no_capture(runner):
    program = compiled(runner, "capturing.cu", "-lcuda")
    outcome = runner.same_bits_under_lag(program, {"APEX_SUBMIT": "always"})
    assert outcome.report["launches_batched"] > 0, outcome.account()


def test_bursts_of_stream_ordered_allocations(runner):
    program = compiled(runner, "stream_ordered.cu")
    outcome = runner.same_bits_under_lag(program, {"APEX_LAG_US": "20"})
    assert outcome.report["allocations"] >= 82_000
    outcome.assert_deferred(0.9)


def answers(runner, question, *flags):
    """One run after the other, as each may ask what else is on the GPU."""
    command = [*compiled(runner, "driver_answers.cu", "-lcuda", *flags), question]
    expected = runner.start("plain", command).finish()
    outcome = runner.start("apex", command, {"APEX_SUBMIT": "always"}, under_apex=True).finish()
    runner.assert_same(expected, outcome, command)
    outcome.assert_deferred(0.5)
    return outcome


@pytest.mark.parametrize("packing", [[], ["-Xfatbin=-compress-all"]], ids=["plain", "packed"])
@pytest.mark.parametrize("reads", [[], ["-DREADS_GRID_ID"]], ids=["batched", "reads"])
def test_grid_ids_never_repeat(runner, packing, reads):
    outcome = answers(runner, "grid_ids", *packing, *reads)
    assert outcome.lines == ["distinct 600000"]
    assert (outcome.report["launches_batched"] == 0) == bool(reads), outcome.account()


def test_free_memory_leaves_out_what_apex_holds(runner):
    runner.take_the_machine()
    outcome = answers(runner, "free_memory")
    assert outcome.report["launches_batched"] > 0, outcome.account()
    assert outcome.report["pool_hits"] > 0


def test_the_drivers_log_has_only_the_programs_errors(runner):
    assert sum("cuDeviceGet" in line for line in answers(runner, "driver_log").lines) == 5


def test_a_proxy_thread_maps_memory_for_a_waiting_kernel(runner):
    assert answers(runner, "mapping").lines == ["the kernel saw the flag: 1"]

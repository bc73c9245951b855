"""Rules of the driver that the simulator can only assume."""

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

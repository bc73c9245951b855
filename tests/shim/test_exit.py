"""exit() from a signal handler ends the process, whatever the shim was doing."""

import pytest


@pytest.mark.parametrize("first_calls", [[], ["synchronize"]], ids=["exit", "synchronize-first"])
def test_exit_from_a_signal_handler(run, first_calls):
    for _ in range(60):
        result = run("process.exit_from_a_signal_handler", *first_calls, DEADLOCK_SECONDS=20)
        assert result.state.counters["launches_deferred"] > 0
        result.paths[0].unlink()

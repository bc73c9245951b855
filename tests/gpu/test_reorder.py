"""`reorder` with no timing, so that every plan is used. The cases check their own rounds."""

import pytest

from gpu.harness import python_case
from gpu.test_nvcc_programs import compiled

FORCED = {"APEX_ENABLE": "reorder", "APEX_REORDER": "always", "APEX_SUBMIT": "always"}


def reordered(runner, command, seconds):
    """The process's part of the report. The analysis has to finish within `seconds`."""
    env = FORCED | {"XDG_CACHE_HOME": str(runner.folder)}
    plain = runner.start("plain", [*command, "0"])
    forced = runner.start("apex", [*command, str(seconds)], env, under_apex=True)
    expected, outcome = plain.finish(), forced.finish()
    runner.assert_same(expected, outcome, [*command, "0"])
    [process] = outcome.report["processes"]
    counts = {key: value for key, value in process.items() if key.startswith("launches")}
    barriers = process["schedule"] and process["schedule"]["barriers"]
    print(counts, process["features"]["reorder"], barriers)
    assert process["launches_reordered"] > 0
    assert process["plans_refused"] == 0
    return process


@pytest.mark.parametrize("way", ["launches", "graph"])
def test_random_hazards(runner, way):
    process = reordered(runner, [*compiled(runner, "hazards.cu"), way], 4)
    reasons = sorted(each["reason"] for each in process["schedule"]["barriers"])
    assert len(reasons) == 2
    assert "mapped" in reasons[0]
    assert "loaded from memory" in reasons[1]


def test_matrix_calls_are_not_barriers(runner):
    process = reordered(runner, python_case("branches:products"), 7)
    [dag] = process["schedule"]["dags"]
    assert dag["barriers"] == []
    assert len(process["critical_path"]["tasks"]) < 0.75 * len(dag["tasks"])


def test_tensors_that_share_a_segment(runner):
    process = reordered(runner, python_case("branches:captured"), 7)
    [dag] = process["schedule"]["dags"]
    assert len(process["critical_path"]["tasks"]) < 0.75 * len(dag["tasks"])

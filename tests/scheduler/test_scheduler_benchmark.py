import json

import pytest


@pytest.mark.slow
def test_the_benchmark_runs_on_the_simulator(apex, tmp_path):
    options = ["--simulate", "--rounds", "1", "--seconds", "0.02", "--warm-up", "0.3"]
    only = ["--only", "chains,stencil-graph,inception-graph", "--json", "results.json"]
    done = apex("bench", "scheduler", *options, *only, env={"XDG_CACHE_HOME": str(tmp_path)})
    assert done.returncode == 0
    assert "SIMULATED" in done.stdout and "inception-graph: skipped" in done.stdout
    chains, stencil, _ = json.loads((tmp_path / "results.json").read_text())["scheduler"]
    for program in (chains, stencil):
        assert [each["match"] for each in program["contenders"].values()] == [None, "same", "same"]


def test_an_unknown_program_is_refused(apex):
    done = apex("bench", "scheduler", "--only", "chian")
    assert done.returncode and "choose from chain, chains" in done.stderr


def test_a_recording_with_no_dependencies_has_nothing_to_draw(apex, tmp_path):
    apex("run", "--record", "runs", "--", "true")
    done = apex("report", "runs", "--dag", "step.dot")
    assert done.returncode and "--enable reorder" in done.stderr
    assert not (tmp_path / "step.dot").exists()

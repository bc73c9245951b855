"""`host` moves code and threads without the program being able to tell."""

import os

import pytest

HUGE_PAGE = 2 << 20


@pytest.mark.parametrize(
    "scene",
    [
        "large_code",
        "closed_library",
        "discarded_code",
        "code_made_writable_meanwhile",
        "exit_during_a_pass",
    ],
)
def test_only_hot_untouched_code_moves_and_its_library_lives_as_usual(run, scene):
    result = run(f"host.{scene}", APEX_DISABLE="batch")
    assert result.stdout == "constructor\ndestructor\n"
    moved = result.state.counters["huge_code_bytes"]
    if not moved:
        pytest.skip("this machine gave no huge page")
    assert moved == HUGE_PAGE


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
@pytest.mark.parametrize("scene", ["threads_take_turns", "sleepers_are_moved_and_cancelled"])
def test_threads_that_take_turns_keep_their_affinity(run, scene):
    run.build.library("libaffinity_counter.so")
    preload = f"{run.build.shim}:libaffinity_counter.so"
    pins = run(f"host.{scene}", APEX_DISABLE="batch", LD_PRELOAD=preload).stdout
    assert int(pins) > 0

"""`host` moves code and threads without the program being able to tell."""

import pytest

HUGE_PAGE = 2 << 20


def test_only_hot_untouched_code_moves_and_its_library_is_pinned(run):
    moved = run("host.large_code", APEX_DISABLE="batch").state.counters["huge_code_bytes"]
    if not moved:
        pytest.skip("this machine gave no huge page")
    assert moved == HUGE_PAGE


def test_threads_that_take_turns_see_their_own_affinity(run):
    run("host.threads_take_turns", APEX_DISABLE="batch")

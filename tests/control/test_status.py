import os

import pytest
from apex_gpu._reader import lib

from apex_gpu.bench.synthetic import TICKS_PER_SECOND, SyntheticProcess


def seconds_ago(seconds):
    return lib.apex_ticks() - seconds * TICKS_PER_SECOND


def is_switched_off(process):
    return process.view["switch_off"] == lib.APEX_SWITCH_OFF


def test_with_nothing_running_it_says_how_to_start(apex):
    assert "apex run" in apex("status").stdout
    done = apex("off")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)


@pytest.mark.parametrize(
    ("in_call", "queued", "expected"),
    [
        (
            True,
            0,
            ["the driver has all its work", "thread 42 has been in cuCtxSynchronize", "none"],
        ),
        (True, 3, ["not taking APEX's queued work", "APEX holds 3 operations"]),
        (False, 3, ["queue has not moved"]),
        (False, 0, ["no driver call for"]),
    ],
)
def test_a_hang_is_explained(apex, folder, in_call, queued, expected):
    process = SyntheticProcess(folder, ["", "cuCtxSynchronize"], rank=5, program=b"\x1b[2Jtrain")
    view = process.view
    view["threads"]["tid"][0], view["threads"]["call"][0] = 42, in_call
    view["threads"]["since"][0] = view["oldest_queued_ticks"] = seconds_ago(5)
    view["counters"]["last_call_ticks"] = seconds_ago(5)
    view["operations_queued"], view["operations_submitted"] = 10 + queued, 10
    output = apex("status").stdout
    for text in [*expected, "\\x1b[2Jtrain (rank 5,", "SIMULATED"]:
        assert text in output


def test_off_takes_a_pid_an_ancestor_or_everything(apex, folder):
    mine, boxed = SyntheticProcess(folder, [""]), SyntheticProcess(folder, [""], pid_namespace=1)
    other = SyntheticProcess(folder, [""], pid=2**22 + 1)
    assert apex("off", str(2**22 + 2)).returncode == 1
    apex("off", str(os.getppid()))
    assert [is_switched_off(each) for each in (mine, boxed, other)] == [True, False, False]
    apex("off", str(2**22 + 1))
    assert [is_switched_off(each) for each in (boxed, other)] == [False, True]
    apex("off")
    assert is_switched_off(boxed)


def test_off_does_not_guess_between_containers(apex, folder):
    boxed = [SyntheticProcess(folder, [""], pid=2**22 + 1, pid_namespace=n) for n in (1, 2)]
    assert "several containers" in apex("off", str(2**22 + 1)).stderr
    assert not any(map(is_switched_off, boxed))

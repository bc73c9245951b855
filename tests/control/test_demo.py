import pytest

from apex_gpu.job.demo.runner import DemoResult
from apex_gpu.job.demo.summary import demo_lines


def printed(plain, apex, simulated, cores=2):
    sides = (
        {"step_seconds": each, "device": "X", "simulated": simulated} for each in (plain, apex)
    )
    return "\n".join(demo_lines(DemoResult(*sides, report={}, summary=""), cores))


@pytest.mark.parametrize(
    ("apex", "verdict"),
    [([2, 2, 9, 2, 2, 2, 2], "2.00x"), ([8] * 7, "0.50x"), ([2, 3, 5, 6], "no clear difference")],
)
def test_a_ratio_needs_rounds_that_stand_apart(apex, verdict):
    text = printed([3, 4, 4, 4, 5], apex, simulated=False)
    assert verdict in text and "imulated" not in text


def test_simulated_times_are_labelled_and_explained():
    assert printed([4, 4], [2, 2], simulated=True).count("(simulated)") == 3
    assert "little or no gain" in printed([4, 4], [4, 4], simulated=True, cores=2)
    assert "little or no gain" not in printed([4, 4], [4, 4], simulated=True, cores=8)

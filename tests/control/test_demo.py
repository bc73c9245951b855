import pytest

from apex_gpu.job.demo.runner import Trial
from apex_gpu.job.demo.summary import story_lines


def story(plain, apex, simulated, cores=2):
    sides = (
        {"step_seconds": each, "device": "X", "simulated": simulated} for each in (plain, apex)
    )
    return "\n".join(story_lines(Trial(*sides, report={}, summary=""), cores))


@pytest.mark.parametrize(
    ("apex", "verdict"),
    [([2, 2, 9, 2, 2, 2, 2], "2.00x"), ([8] * 7, "0.50x"), ([2, 3, 5, 6], "no clear difference")],
)
def test_a_ratio_needs_rounds_that_stand_apart(apex, verdict):
    text = story([3, 4, 4, 4, 5], apex, simulated=False)
    assert verdict in text and "imulated" not in text


def test_simulated_times_are_labelled_and_explained():
    assert story([4, 4], [2, 2], simulated=True).count("(simulated)") == 3
    assert "little or no gain" in story([4, 4], [4, 4], simulated=True, cores=2)
    assert "little or no gain" not in story([4, 4], [4, 4], simulated=True, cores=8)

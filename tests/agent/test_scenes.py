import pytest

from agent.harness import compare
from agent.scenes import SCENES


@pytest.mark.parametrize("name", SCENES)
def test_same_as_eager(name):
    compare(SCENES[name], min_replays=2)

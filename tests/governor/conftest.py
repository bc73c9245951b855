from contextlib import closing

import pynvml
import pytest

from governor.machine import Machine


@pytest.fixture(autouse=True)
def no_nvml_in_this_process(monkeypatch):
    """It could be a real one. Only a Machine's processes use NVML, and theirs is simulated."""

    def refuse(*_):
        pytest.fail("a governor test used NVML outside the simulator")

    monkeypatch.setattr(pynvml, "_LoadNvmlLibrary", refuse)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer", refuse)


@pytest.fixture
def machine(sim_env, tmp_path):
    with closing(Machine(sim_env, tmp_path / "machine")) as machine:
        yield machine

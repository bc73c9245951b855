"""The simulated NVML's setters, through the real pynvml."""

import sys
from contextlib import closing

import pytest

from control.waiting import wait_until
from governor.machine import TOP, Machine


@pytest.fixture
def machine_with(sim_env, tmp_path):
    return lambda **env: closing(Machine(sim_env | env, tmp_path / "machine"))


def test_settings_outlive_the_process_that_made_them(machine):
    script = (
        "import pynvml as n, governor.administrator as a; a.start_simulator()\n"
        "n.nvmlDeviceSetPowerManagementLimit(n.nvmlDeviceGetHandleByIndex(1), 300000)"
    )
    assert machine.start([sys.executable, "-c", script]).wait() == 0
    assert machine.settings(gpu=1) == (TOP[0], 300_000) and machine.settings(gpu=0) == TOP
    assert machine.call("nvmlDeviceSetPowerManagementLimit", 701_000) == "Invalid Argument"


def test_a_change_acts_only_after_the_switching_delay(machine_with):
    with machine_with(APEX_SIM_SWITCH_MS="60000") as machine:
        machine.call("nvmlDeviceSetPowerManagementLimit", 300_000)
        assert machine.settings()[1] == 300_000
        assert machine.call("nvmlDeviceGetEnforcedPowerLimit") == TOP[1]


def test_a_curve_is_scaled_to_the_card_and_interpolated(machine_with):
    with machine_with(APEX_SIM_CURVE="400:10:50,300:12:40,100:20:60") as machine:
        machine.call("nvmlDeviceSetGpuLockedClocks", 345, 990)
        wait_until(lambda: machine.call("nvmlDeviceGetClockInfo", 1) == 990)
        assert machine.call("apexSimulatorPace") == pytest.approx(1.6)


def test_without_permission_nothing_changes(machine_with):
    with machine_with(APEX_SIM_PERMITTED="0") as machine:
        assert machine.call("nvmlDeviceSetGpuLockedClocks", 345, 990) == "Insufficient Permissions"
        assert machine.settings() == TOP

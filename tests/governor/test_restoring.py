"""Whatever dies, and whenever, the settings come back and the job is unharmed."""

import fcntl
import itertools
import json
import os
import random
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pynvml
import pytest

from control.waiting import wait_until
from governor.machine import POWER_ONLY, PROGRAM, TOP, Machine

MOMENTS, LANES = 100, 4
QUICK_WINDOW = 0.12
FOUND = (TOP[0], 640_000)

pytestmark = pytest.mark.slow


@pytest.fixture
def in_lanes(sim_env, tmp_path):
    """Shares out trials among several machines, as a trial mostly waits. Half use each knob."""

    def run(lane, trials):
        def one(number):
            folder = tmp_path / f"lane{number}"
            with closing(Machine(sim_env, folder, QUICK_WINDOW)) as machine:
                # A limit holds the simulated clock down, which rules the clock knob out.
                found = FOUND if number % 2 else TOP
                machine.call("nvmlDeviceSetPowerManagementLimit", found[1])
                lane(machine, found, trials[number::LANES])

        with ThreadPoolExecutor(LANES) as pool:
            list(pool.map(one, range(LANES)))

    return run


def wait_for_moment(machine, found, seed):
    """Some time after the first change: in a window, between two, or in the middle of a change."""
    machine.wait_for_a_change(found)
    time.sleep(random.Random(seed).uniform(0, 3 * QUICK_WINDOW))


def wait_until_unlocked(machine):
    for path in machine.state.glob("*.lock"):
        with path.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)


def test_killing_the_governor_at_seeded_moments(in_lanes):
    def lane(machine, found, seeds):
        job = machine.start_job()
        for seed in seeds:
            governor = machine.start_governor()
            wait_for_moment(machine, found, seed)
            os.killpg(governor.pid, signal.SIGKILL)
            governor.wait()
            wait_until_unlocked(machine)
            assert machine.settings() == found and not machine.journals(), seed
        job.finish()

    in_lanes(lane, range(MOMENTS))


def test_killing_the_job_at_seeded_moments(in_lanes):
    def lane(machine, found, seeds):
        governor = machine.start_governor()
        for seed in seeds:
            job = machine.start_job()
            wait_for_moment(machine, found, seed)
            job.kill()
            job.wait()
            wait_until_unlocked(machine)
            assert machine.settings() == found and not machine.journals(), seed
        assert governor.poll() is None

    in_lanes(lane, range(MOMENTS))


@pytest.mark.parametrize("knob", ["clock", "power"])
def test_a_kill_before_each_line_of_a_change(machine, knob):
    machine.call("nvmlDeviceSetPowerManagementLimit", FOUND[1])
    for line in itertools.count(1):
        status = machine.start(
            [sys.executable, "-m", "governor.interrupted", knob, str(line)]
        ).wait()
        wait_until_unlocked(machine)
        assert machine.settings() == FOUND and not machine.journals(), line
        if status != -signal.SIGKILL:
            break
    assert status == 0 and line > 30


@pytest.mark.parametrize("victim", ["job", "supervisor", "control plane", "watchdog", "group"])
def test_killing_any_part_of_apex_run(machine, victim):
    run = machine.run_governed()
    machine.wait_for_a_change()
    watchdog = run.watchdog()
    job = run.descendant(lambda each: each.cmdline()[2:3] == ["governor.program"])
    parts = {"job": job.pid, "supervisor": run.pid, "group": -run.pid, "watchdog": watchdog.pid}
    os.kill(parts.get(victim) or watchdog.ppid(), signal.SIGKILL)
    wait_until_unlocked(machine)
    assert machine.settings() == TOP and not machine.journals()
    if victim in ("control plane", "watchdog"):
        run.finish()


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "QUIT", "USR1", "SEGV"])
def test_a_signal_to_the_governor_and_its_watchdog_alike(machine, name):
    job, governor = machine.start_job(), machine.start_governor()
    machine.wait_for_a_change()
    psutil.Process(governor.pid).rlimit(psutil.RLIMIT_CORE, (0, 0))
    for each in (governor.watchdog(), governor):
        each.send_signal(signal.Signals[f"SIG{name}"])
    if governor.poll() is None and name in ("INT", "HUP", "QUIT"):
        governor.terminate()  # It keeps ignoring what the test runner was told to ignore.
    governor.wait(60)
    wait_until_unlocked(machine)
    assert machine.settings() == TOP
    job.finish()


def test_a_governor_that_hangs_is_undone_and_can_carry_on(machine):
    machine.start_job()
    governor = machine.start_governor(env=POWER_ONLY)
    machine.wait_for_a_change()
    governor.send_signal(signal.SIGSTOP)
    wait_until(lambda: machine.settings() == TOP)
    governor.send_signal(signal.SIGCONT)
    machine.wait_for_a_change()
    governor.terminate()
    assert governor.wait(60) == 0 and machine.settings() == TOP


def abandon(machine, found=TOP):
    """Kills a governor and its watchdog together, while the GPU is changed."""
    job = machine.start_job()
    governor = machine.start_governor(env=POWER_ONLY)
    while True:
        machine.wait_for_a_change(found)
        governor.send_signal(signal.SIGSTOP)
        wait_until(lambda: psutil.Process(governor.pid).status() == psutil.STATUS_STOPPED)
        if machine.settings() != found:
            break
        governor.send_signal(signal.SIGCONT)
    governor.watchdog().kill()
    governor.kill()
    wait_until_unlocked(machine)
    job.finish()
    assert machine.settings() != found and machine.journals()


@pytest.mark.parametrize("next_start", [["govern", "--restore"], ["run", "--govern", "5", "true"]])
def test_the_journal_restores_the_earlier_limit_when_all_else_died(machine, next_start):
    machine.call("nvmlDeviceSetPowerManagementLimit", FOUND[1])
    abandon(machine, FOUND)
    status, output = machine.apex(*next_start)
    assert status == 0 and "restored GPU-" in output
    assert machine.settings() == FOUND and not machine.journals()
    assert machine.apex("govern", "--restore") == (0, "apex: nothing to restore\n")


def test_an_old_journal_does_not_undo_an_administrators_newer_limit(machine):
    abandon(machine)
    machine.call("nvmlDeviceSetPowerManagementLimit", 333_000)
    assert machine.apex("govern", "--restore")[0] == 0
    assert machine.settings() == (TOP[0], 333_000) and not machine.journals()


def test_a_journal_stays_until_it_has_been_acted_on(machine):
    abandon(machine)
    left = machine.settings()
    machine.apex("run", "--govern", "5", "--dry-run", "true")
    status, output = machine.apex("govern", "--restore", env={"APEX_SIM_PERMITTED": "0"})
    assert status == 1 and "Insufficient Permissions" in output

    [journal] = machine.journals()
    whole = journal.read_text()
    journal.write_text(whole[:20])
    status, output = machine.apex("govern", "--restore")
    assert status == 1 and "damaged" in output and machine.settings() == left

    # As the first release writes it.
    first = {"format_version": 1, "knob": "power", "found": 700000, "applied": [left[1]]}
    journal.write_text(json.dumps(first))
    assert machine.apex("govern", "--restore")[0] == 0 and machine.settings() == TOP


def test_a_limit_that_the_driver_adjusts_is_undone(machine):
    adjusting = (
        "import pynvml as n; from apex_gpu.cli import main\n"
        "set_limit = n.nvmlDeviceSetPowerManagementLimit\n"
        "n.nvmlDeviceSetPowerManagementLimit = lambda gpu, x: set_limit(gpu, x - x % 100_000)\n"
        "main()"
    )
    command = [sys.executable, "-c", adjusting, "run", "--simulate", "--govern", "50", *PROGRAM]
    run = machine.start(command, POWER_ONLY)
    run.wait_for("did not take the power limit")
    run.finish()
    assert machine.settings() == TOP and machine.setter_calls() == 2


def test_restore_leaves_a_running_governor_alone(machine):
    machine.start_job()
    machine.start_governor()
    wait_until(lambda: "has a running governor" in machine.apex("govern", "--restore")[1])


CLOCK_CALLS = [
    "nvmlInit",
    "nvmlDeviceGetCount",
    "nvmlDeviceGetHandleByIndex",
    "nvmlDeviceGetUUID",
    "nvmlDeviceGetHandleByUUID",
    "nvmlDeviceGetMigMode",
    "nvmlDeviceGetComputeRunningProcesses",
    "nvmlDeviceGetGraphicsRunningProcesses",
    "nvmlDeviceGetSupportedMemoryClocks",
    "nvmlDeviceGetSupportedGraphicsClocks",
    "nvmlDeviceGetClockInfo",
    "nvmlDeviceGetUtilizationRates",
    "nvmlDeviceGetCurrentClocksEventReasons",
    "nvmlSystemGetCudaDriverVersion",
    "nvmlDeviceGetTotalEnergyConsumption",
    "nvmlDeviceSetGpuLockedClocks",
    "nvmlDeviceResetGpuLockedClocks",
]
POWER_CALLS = [
    "nvmlDeviceGetPowerManagementLimit",
    "nvmlDeviceGetPowerManagementLimitConstraints",
    "nvmlDeviceSetPowerManagementLimit",
]
ERRORS = sorted(pynvml.NVMLError._valClassMapping)


def test_every_nvml_call_and_every_error_in_turn_leaves_the_job_running(in_lanes):
    always = [(call, 0, pynvml.NVML_ERROR_UNKNOWN) for call in CLOCK_CALLS + POWER_CALLS]
    # Each code from a setter that has worked once, so that there is something to restore.
    setters = itertools.cycle(["nvmlDeviceSetGpuLockedClocks", "nvmlDeviceSetPowerManagementLimit"])
    once = [(setter, 2, error) for setter, error in zip(setters, ERRORS, strict=False)]

    def lane(machine, _, trials):
        machine.call("nvmlDeviceSetPowerManagementLimit", TOP[1])
        for trial in trials:
            run_through_error(machine, *trial)

    in_lanes(lane, always + once)


def run_through_error(machine, call, nth, error):
    def has_met_it():
        if "ungoverned" in run.output:
            return True
        if nth:  # The call that failed may have been one that is retried.
            return machine.setter_calls() > calls_before + 2 * nth
        # Some readings can be done without, and a reset may be needed only at the end.
        reasons = [why for each in machine.statuses() for why in each["held_seconds"]]
        return "NVML" in "".join(reasons) or machine.settings() != TOP

    env = {"APEX_SIM_FAIL": f"{call}:{nth}:{error}"} | (POWER_ONLY if call in POWER_CALLS else {})
    calls_before = machine.setter_calls()
    # The job reads its pace from NVML too.
    run = machine.run_governed(env=env, command=["env", "-u", "APEX_SIM_FAIL", *PROGRAM])
    wait_until(has_met_it)
    output = run.finish()
    if "--restore" in output:
        assert machine.apex("govern", "--restore")[0] == 0
    assert machine.settings() == TOP and not machine.journals(), (call, error, output)

"""The commands, from end to end on the simulator."""

import json
import re
import signal
import sys
import urllib.request
from pathlib import Path

import pytest

import apex_gpu
from apex_gpu.services.governor.card import USER_CLOCKS_REASON
from apex_gpu.services.governor.tenancy import HOST_PID_NAMESPACE
from control.waiting import wait_until
from governor.machine import APEX, NEW_DRIVER, POWER_ONLY, PROGRAM, TESTS, TOP

pytestmark = pytest.mark.slow


def test_a_governed_run_saves_energy_reports_it_and_restores(machine):
    report = machine.folder / "report.json"
    job = machine.run_governed("--report", report, env={"APEX_SIM_NOISE_PERCENT": "1"})
    mhz, milliwatts = machine.wait_for_a_change()
    assert mhz < TOP[0] and milliwatts == TOP[1] and machine.settings(gpu=1) == TOP
    wait_until(
        lambda: any(each["saving"]["low"] > 0 for each in machine.statuses() if each["saving"])
    )
    output = job.finish()

    assert machine.settings() == TOP and not machine.journals() and not machine.statuses()
    assert re.search(r"simulated replay\): GPU energy saved \S+ ± \S+%, slow-down \S+ ±", output)
    [status] = json.loads(report.read_text())["governing"]
    assert (status["state"], status["knob"], status["simulated"]) == ("ended", "clock", True)
    assert status["reason"] is None and "finished after" in output
    assert status["slowdown"]["low"] < status["slowdown"]["mean"] < 0.5


def test_nothing_is_set_without_the_option(machine):
    job = machine.start([*APEX, "run", "--simulate", "--", *PROGRAM])
    machine.start_governor("--dry-run").wait_for("would now try an SM clock ceiling of 1920 MHz")
    job.finish()
    assert machine.setter_calls() == 0 and not machine.state.exists()


def run_read_only(machine, *options):
    """As the test on a real GPU does."""
    guard = [sys.executable, TESTS / "gpu/cases/read_only_apex.py", machine.folder / "calls"]
    command = [*guard, "run", "--simulate", "--govern", "50", *options, "--", *PROGRAM]
    return machine.start(command, POWER_ONLY)


def test_a_dry_run_works_without_the_code_that_sets(machine):
    job = run_read_only(machine, "--dry-run")
    job.wait_for("would now try a power limit of 675 W")
    assert "nothing was changed" in job.finish()
    assert machine.setter_calls() == 0
    assert {line.split()[0] for line in (machine.folder / "calls").read_text().splitlines()} == {
        "read"
    }


def test_the_read_only_guard_stops_a_real_run_and_every_setter(machine):
    run_read_only(machine).wait_for("apex_gpu.services.governor.changing")
    attempt = (
        "import sys, pynvml, governor.administrator as a, gpu.cases.read_only_apex as guard\n"
        "a.start_simulator(); guard.allow_only_reading(sys.argv[1])\n"
        "pynvml.nvmlDeviceSetPowerManagementLimit(pynvml.nvmlDeviceGetHandleByIndex(0), 300000)"
    )
    log = machine.folder / "attempt"
    assert machine.start([sys.executable, "-c", attempt, log]).wait() == 1
    assert "REFUSED nvmlDeviceSetPowerManagementLimit" in log.read_text()
    assert machine.setter_calls() == 0


def test_only_one_file_names_a_setter():
    package = Path(apex_gpu.__file__).parent
    setter = re.compile(r"nvml[A-Za-z]*(Set|Reset|Clear)[A-Z]")
    files = [each for each in package.rglob("*.py") if setter.search(each.read_text())]
    assert files == [package / "services/governor/changing/journal.py"]


def test_the_dashboard_and_metrics_show_another_processs_governor(machine):
    job = machine.start([*APEX, "run", "--simulate", "--metrics-port", "0", "--", *PROGRAM])
    machine.start_governor()
    url = wait_until(lambda: re.search(r"http://127\.0\.0\.1:\d+/metrics", job.output))[0]

    def scrape():
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
            body = reply.read().decode()
        return "ceiling_hertz{" in body and "saving_ratio{" in body and body

    def dashboard():
        once = machine.start([sys.executable, "-m", "apex_gpu.cli.dashboard", "--once"])
        once.wait()
        return re.search(
            r"GPU 0 governor: \d+ MHz, saved .* ± .*slow-down .*\(replay\)", once.output
        )

    body = wait_until(scrape)
    assert re.search(r'apex_governor_slowdown_ratio{bound="high",gpu="0"', body)
    assert 345e6 <= float(re.search(r"ceiling_hertz{.*} (\S+)", body)[1]) < 1980e6
    wait_until(dashboard)


def test_without_permission_one_line_says_so_and_the_job_runs_on(machine):
    job = machine.run_governed("--quiet", env={"APEX_SIM_PERMITTED": "0"})
    job.wait_for("needs root")
    line, last = job.finish().splitlines()
    assert "sudo apex govern --max-slowdown" in line and last == "finished"
    assert machine.settings() == TOP and not machine.journals()


def test_the_power_limit_stands_in_for_an_unsupported_clock(machine):
    job = machine.run_governed(env={"APEX_SIM_CLOCK_LOCKS": "0"})
    assert machine.wait_for_a_change()[1] < TOP[1]
    job.finish()
    assert machine.settings() == TOP


def test_an_administrators_clock_lock_and_limit_are_kept(machine):
    machine.call("nvmlDeviceSetGpuLockedClocks", 1500, 1500)
    machine.call("nvmlDeviceSetPowerManagementLimit", 612_000)
    found = (1500, 612_000)
    job = machine.run_governed()
    mhz, milliwatts = machine.wait_for_a_change(found)
    assert mhz == 1500 and milliwatts < 612_000
    job.finish()
    assert machine.settings() == found


@pytest.mark.parametrize("driver", [{}, NEW_DRIVER], ids=["shown", "not shown"])
def test_a_lock_at_the_top_clock_is_kept(machine, driver):
    machine.call("nvmlDeviceSetGpuLockedClocks", TOP[0], TOP[0])
    job = machine.run_governed(env=driver)
    mhz, milliwatts = machine.wait_for_a_change()
    assert mhz == TOP[0] and milliwatts < TOP[1]
    job.finish()
    reasons = machine.call("nvmlDeviceGetCurrentClocksEventReasons")
    assert reasons & USER_CLOCKS_REASON and machine.settings() == TOP


def test_a_driver_that_shows_no_locks_has_its_clock_used_on_request(machine):
    job = machine.run_governed(env=NEW_DRIVER | {"APEX_GOVERN_KNOB": "clock"})
    mhz, milliwatts = machine.wait_for_a_change()
    assert mhz < TOP[0] and milliwatts == TOP[1]
    job.finish()


@pytest.mark.parametrize("is_daemon", [True, False])
def test_it_governs_once_nvml_has_started(machine, is_daemon):
    late = {"APEX_SIM_FAIL": "nvmlInit:1:9,nvmlInit:2:9,nvmlInit:3:9"}
    if is_daemon:
        machine.start_job()
        governor = machine.start_governor(env=late)
    else:
        governor = machine.run_governed(env=late, command=["env", "-u", "APEX_SIM_FAIL", *PROGRAM])
    machine.wait_for_a_change()
    assert governor.output.count("ungoverned until NVML starts (Driver Not Loaded)") == 1


def test_a_limit_that_an_administrator_sets_meanwhile_is_the_one_restored(machine):
    job = machine.run_governed(env=POWER_ONLY)
    watchdog = job.watchdog()
    machine.wait_for_a_change()
    # Between two of the governor's looks, as a read and a write of the limit are not one step.
    machine.call("apexSimulatorHeat", 1)
    machine.wait_for_hold("hot")
    machine.call("nvmlDeviceSetPowerManagementLimit", 412_000)
    machine.call("apexSimulatorHeat", 0)
    assert machine.wait_for_a_change((TOP[0], 412_000))[1] < 412_000
    job.finish()
    assert machine.settings() == (TOP[0], 412_000) and not watchdog.is_running()


def test_it_backs_off_while_the_gpu_is_hot(machine):
    job = machine.run_governed()
    machine.wait_for_a_change()
    machine.call("apexSimulatorHeat", 1)
    machine.wait_for_hold("hot")
    assert machine.settings() == TOP
    machine.call("apexSimulatorHeat", 0)
    machine.wait_for_a_change()
    job.finish()


def test_it_leaves_a_gpu_when_a_stranger_comes(machine):
    job = machine.run_governed()
    machine.wait_for_a_change()
    stranger = machine.start(PROGRAM)
    machine.wait_for_hold("not this job's")
    assert machine.settings() == TOP
    stranger.finish()
    machine.wait_for_a_change()
    job.finish()


def test_a_job_in_a_container_is_recognised_under_host_pids(machine):
    contained = (
        f"import apex_gpu.services.governor.tenancy as t; "
        f"t.HOST_PID_NAMESPACE = {HOST_PID_NAMESPACE + 1}; "
        "from apex_gpu.cli import main; main()"
    )
    command = [sys.executable, "-c", contained, "run", "--simulate", "--govern", "50", "--"]
    job = machine.start([*command, *PROGRAM], {"APEX_SIM_PID_OFFSET": "5000000"})
    machine.wait_for_a_change()
    machine.start(PROGRAM)
    machine.wait_for_hold("not this job's")
    job.finish()


@pytest.mark.parametrize(
    ("env", "arguments", "words"),
    [
        ({"APEX_SIM_MIG": "1"}, [], "MIG mode"),
        ({}, ["20"], "waits for requests"),
        ({"RANK": "0", "WORLD_SIZE": "2"}, [], "on another node"),
    ],
)
def test_it_holds_still_and_says_why(machine, env, arguments, words):
    job = machine.run_governed(env=env, command=[*PROGRAM, *arguments])

    def seconds_held():
        held = [each["held_seconds"] for each in machine.statuses()]
        return sum(seconds for each in held for why, seconds in each.items() if words in why)

    wait_until(lambda: seconds_held() > 2)
    assert words in job.finish()
    assert machine.setter_calls() == 0


def test_ranks_move_together(machine):
    shared = {"APEX_JOB": "42", "WORLD_SIZE": "2"}
    ranks = [machine.start_job(shared | {"RANK": each, "LOCAL_RANK": each}) for each in "01"]
    machine.start_governor()
    [status] = wait_until(lambda: [each for each in machine.statuses() if each["settings"]])
    assert len(status["settings"]) == 2 and len(set(status["settings"].values())) == 1
    wait_until(lambda: machine.settings(0) == machine.settings(1) != TOP)
    ranks[1].finish()
    machine.wait_for_hold("ranks")
    assert machine.settings(0) == machine.settings(1) == TOP


def test_a_second_governor_waits_for_the_first(machine):
    machine.start_job()
    first = machine.start_governor()
    machine.wait_for_a_change()
    second = machine.start_governor()
    second.wait_for("another governor has the GPU")
    first.send_signal(signal.SIGTERM)
    assert first.wait() == 0
    second.wait_for("governor (simulated replay): at ")


def test_a_stopped_job_gets_its_gpu_back_as_found(machine):
    job = machine.start_job()
    machine.start_governor()
    machine.wait_for_a_change()
    job.send_signal(signal.SIGSTOP)
    machine.wait_for_hold("paused")
    assert machine.settings() == TOP


@pytest.mark.parametrize(
    ("arguments", "env", "words"),
    [
        (["govern"], {}, "give a budget"),
        (["govern", "--max-slowdown", "nan"], {}, "not a percentage"),
        (["govern", "--max-slowdown", "0.05"], {}, "0.5<=x<=50"),
        (["govern", "--restore", "--dry-run"], {}, "neither"),
        (["govern", "--max-slowdown", "5%"], {"APEX_GOVERN_WINDOW": "-1"}, "APEX_GOVERN_WINDOW"),
        (["govern", "--simulate", "--restore"], {"APEX_SIM_FAIL": "nvmlInit"}, "needs NVML"),
        (["run", "--dry-run", "--", "true"], {}, "needs --govern"),
        (["run", "--observe", "--govern", "5", "--", "true"], {}, "changes nothing"),
    ],
)
def test_bad_input_gets_one_line(machine, arguments, env, words):
    status, output = machine.apex(*arguments, env=env)
    assert status != 0 and words in output and output.count("\n") == 1


@pytest.mark.parametrize("kind", ["open to all", "a link"])
def test_a_state_folder_that_others_could_write_is_refused(machine, kind):
    if kind == "a link":
        machine.state.symlink_to(machine.folder)
    else:
        machine.state.mkdir()
        machine.state.chmod(0o777)
    status, output = machine.apex("govern", "--simulate", "--restore")
    assert status == 1 and "not this user's own folder" in output

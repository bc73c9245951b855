"""The commands on real processes: the shim, on the simulated driver."""

import json
import os
import signal
import subprocess
import sys

import pytest

from apex_gpu.analysis.recording.reader import find_recordings
from apex_gpu.job.compare.step_watch import StepWatch
from apex_gpu.job.demo.program import STEP
from control.waiting import wait_until

PROGRAM = [sys.executable, "-m", "apex_gpu.job.demo.program"]
FOR_EVER = "1000000000"
ALWAYS = {"APEX_SUBMIT": "always"}


@pytest.fixture
def report(tmp_path):
    return lambda name="report.json": json.loads((tmp_path / name).read_text())


@pytest.fixture
def start(apex_command, sim_env, tmp_path):
    """Starts `apex run` on a program that goes on until the test ends."""
    jobs = []

    def run(*options, env=None, program=(*PROGRAM, FOR_EVER)):
        command = [*apex_command, "run", *options, "--", *program]
        env = {**sim_env, **(env or {})}
        jobs.append(
            subprocess.Popen(command, env=env, cwd=tmp_path, stderr=subprocess.PIPE, text=True)
        )
        return jobs[-1]

    yield run
    for job in jobs:
        job.terminate()
        job.communicate()


def live_process(apex, condition):
    def look():
        processes = json.loads(apex("status", "--json").stdout)["processes"]
        return processes and condition(processes[0]) and processes[0]

    return wait_until(look)


def test_summary_report_and_recording_agree(apex, report, folder):
    options = ["--simulate", "--report", "report.json", "--record", "runs"]
    done = apex("run", *options, "--", *PROGRAM, "100", env={**ALWAYS, "LD_LIBRARY_PATH": ""})
    assert json.loads(done.stdout)["correct"]
    live, (process,) = report(), report()["processes"]
    assert (live["simulated"], live["launches"], live["allocations"]) == (True, 100 * len(STEP), 1)
    assert (live["steps"], live["records_dropped"]) == (100, 0)
    assert live["launches_deferred"] > 0.9 * live["launches"]
    assert live["launches_deferred"] + sum(process["inline_launches"].values()) == live["launches"]
    launches = {kernel["name"]: kernel["launches"] for kernel in process["kernels"]}
    assert launches == {"scale": 2000, "shift": 2000, "flip": 100}
    for text in ("SIMULATED", "4,100 launches in 1 process", "100 steps of 41 launches", "flip"):
        assert text in done.stderr
    assert json.loads(apex("report", "runs", "--json").stdout)["processes"] == live["processes"]
    assert list(folder.glob("*.apex")) + list(folder.glob("*.run")) == []


def test_a_recording_holds_no_arguments_or_environment(apex, tmp_path):
    apex("run", "--record", "runs", "--", *PROGRAM, "10", "1", "secret", env={"KEY": "secret"})
    events = repr(list(find_recordings([tmp_path / "runs"])[0].events()))
    assert "flip" in events and "secret" not in events and "demo.program" not in events


def test_children_and_nested_runs_are_followed(apex, apex_command, report):
    script = '"$@" 10 & "$@" 10 & wait; "$1" -m apex_gpu run --report inner.json -- "$@" 1000'
    apex("run", "--report", "report.json", "--", "sh", "-c", script, "sh", *PROGRAM)
    assert (len(report()["processes"]), report()["launches"]) == (3, 1020 * len(STEP))
    assert report("inner.json")["launches"] == 1000 * len(STEP)


@pytest.mark.parametrize(
    ("options", "env", "reason", "text"),
    [
        (["--observe"], {}, "observing", "only to observe"),
        (["--disable", "submit"], {}, "disabled", "not enabled"),
        ([], {"CUDA_LAUNCH_BLOCKING": "1"}, "launch_blocking", "CUDA_LAUNCH_BLOCKING is set"),
    ],
)
def test_it_says_why_it_stepped_aside(apex, report, options, env, reason, text):
    done = apex("run", *options, "--report", "report.json", "--", *PROGRAM, "5", env=ALWAYS | env)
    assert report()["launches_deferred"] == 0
    assert report()["processes"][0]["features"]["submit"]["reason"] == reason
    assert text in done.stderr


@pytest.mark.slow
def test_off_stops_a_live_job_deferring(apex, start):
    job = start(env=ALWAYS)
    live_process(apex, lambda process: process["launches_deferred"])
    assert "pass-through" in apex("off", str(job.pid)).stdout
    off = live_process(apex, lambda process: process["inline_launches"].get("switched_off"))
    later = live_process(apex, lambda process: process["launches"] > off["launches"])
    assert later["launches_deferred"] == off["launches_deferred"]


def test_a_killed_job_leaves_its_last_operations(apex, start):
    job = start()
    os.kill(live_process(apex, lambda process: process["launches"] > 100)["pid"], signal.SIGKILL)
    ending = job.stderr.read().partition("failed or was killed")[2]
    assert job.wait() == -signal.SIGKILL
    assert "launch scale" in ending


def test_waiting_for_steady_steps(start, folder):
    with StepWatch() as watch:
        job = start(env=watch.environment)
        steady = watch.wait(50, lambda: job.poll() is None)
    assert (steady.steps, steady.snapshot.busiest.steps.launches) == (50, len(STEP))
    assert steady.step_seconds > 0 and job.poll() is None


@pytest.mark.slow
def test_energy_is_read_from_nvml(apex, start, report):
    job = start("--report", "report.json")
    live_process(
        apex,
        lambda each: (
            each["launches"] and each["ticks"] - each["start_ticks"] > 4 * each["ticks_per_second"]
        ),
    )
    job.terminate()
    assert "GPU energy" in job.stderr.read()
    energy, (gpu,) = report()["energy"], report()["gpus"]
    assert gpu["simulated"] and gpu["unavailable"] == {}
    assert 30 < energy["joules"] / energy["seconds"] <= gpu["power_limit_watts"]


def test_a_failing_nvml_field_is_named(apex, report):
    env = {"APEX_SIM_FAIL": "nvmlDeviceGetTotalEnergyConsumption:0:3"}
    done = apex("run", "--report", "report.json", "--", *PROGRAM, "10", env=env)
    assert "GPU 0 gives no energy_joules" in done.stderr and "Not Supported" in done.stderr
    assert report()["energy"] is None and report()["gpus"][0]["power_watts"] > 0


@pytest.mark.slow
def test_demo_says_that_it_is_simulated(apex):
    done = apex("demo", "--simulate")
    assert done.returncode == 0
    assert "results are identical, and APEX saw all 246,000 launches" in done.stdout
    assert done.stdout.count("a step (simulated)") == 2


def test_doctor(apex):
    done = apex("doctor")
    assert done.returncode == 0
    assert "APEX saw 820 of 820 launches, and the results match (simulated)" in done.stdout


def test_doctor_says_what_is_wrong(apex):
    done = apex("doctor", env={"APEX_DIR": "/dev/null"})
    assert done.returncode == 1
    assert "FAIL  shared memory" in done.stdout and "set APEX_DIR" in done.stdout


# A host function that never returns holds up the stream, as a stuck kernel would.
HANG = """
import ctypes
from apex_gpu.job.demo.program import driver, main
main(2)
sleep = ctypes.cast(ctypes.CDLL(None).sleep, ctypes.c_void_p)
ctypes.CDLL("libcuda.so.1").cuLaunchHostFunc(None, sleep, ctypes.c_void_p(600))
driver.cuCtxSynchronize()
"""


def test_status_explains_a_hang(apex, start):
    start(env={"RANK": "3"}, program=[sys.executable, "-c", HANG])
    pid = live_process(apex, lambda each: any(call["seconds"] > 1 for call in each["calls"]))["pid"]
    output = apex("status").stdout
    for text in (
        f"(rank 3, pid {pid} on",
        "waiting in cuCtxSynchronize",
        "the driver has all its work",
        "APEX holds none of its work",
        f"thread {pid} has been in cuCtxSynchronize",
        "launch flip",
    ):
        assert text in output

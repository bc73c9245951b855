"""A segment that is cut short kills nobody, and the job's own SIGBUS does what it always did."""

import os
import subprocess
import sys
import threading

import pytest

from apex_gpu.bench.synthetic import SyntheticProcess
from apex_gpu.paths import SHIM
from apex_gpu.ring.layout import SEGMENT
from apex_gpu.services.monitor import Monitor

SHIMMED = {"LD_PRELOAD": str(SHIM), "APEX_SUBMIT": "lag", "EXPECT_SEGMENT": "1"}
WAYS = ["default", "ignore", "ignore_a_while", "block", "sigaction", "looked_up", "signal"]
WAYS += ["once", "older", "chain"]
PYTHON_JOB = """
import ctypes, faulthandler, glob, os, subprocess
driver = ctypes.CDLL("libcuda.so.1")
assert driver.cuInit(0) == 0
faulthandler.enable()
subprocess.run(["true"])
[path] = glob.glob(os.environ["APEX_DIR"] + "/*/*.apex")
os.truncate(path, 0)
print(driver.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0))
"""


def outcome(command, env):
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize("fault", [": >", "head -c 1M /dev/urandom >", "cp /bin/sh"])
def test_a_segment_overwritten_from_a_shell(start, fault):
    job = start("is_disturbed", f'for file in "$APEX_DIR"/*/*.apex; do {fault} "$file"; done')
    job.reach_half_way()
    job.wait_until_watched()
    assert "wrong size" in job.finish().stderr
    assert job.report["exit_status"] == 0


@pytest.mark.parametrize("cause", ["fault", "sent"])
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("way", WAYS)
def test_the_jobs_own_bus_errors_are_as_without_apex(build, sim_env, way, when, cause):
    command = [build.job(), "meets_bus_errors", way, when, cause]
    plain = outcome(command, sim_env)
    assert "computed" in plain[1] and not plain[2]
    assert outcome(command, sim_env | SHIMMED) == plain


@pytest.mark.parametrize("taken_by", ["wait", "thread", "suspend"])
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_blocked_bus_error_is_left_for_the_job(build, sim_env, when, taken_by):
    command = [build.job(), "blocks_bus_errors", when, taken_by]
    plain = outcome(command, sim_env)
    assert "sent" in plain[1] and not plain[2]
    assert outcome(command, sim_env | SHIMMED) == plain


def test_the_submit_thread_survives_finding_out(build, sim_env):
    assert outcome([build.job(), "is_cut_with_work_queued"], sim_env | SHIMMED) == (0, "", "")


def test_pythons_fault_handler_says_nothing(sim_env):
    assert outcome([sys.executable, "-c", PYTHON_JOB], sim_env | SHIMMED) == (0, "0\n", "")


def test_a_reader_survives_a_file_that_keeps_changing_size(folder):
    process = SyntheticProcess(folder, ["", "kernel"])
    process.view["records_written"] = 30_000
    head, is_over = process.path.read_bytes()[:65536], threading.Event()

    def flap():
        with process.path.open("r+b", buffering=0) as file:
            while not is_over.is_set():
                file.truncate(0)
                os.pwrite(file.fileno(), head, 0)
                file.truncate(SEGMENT.itemsize)

    flapper = threading.Thread(target=flap)
    flapper.start()
    try:
        for _ in range(200):
            with Monitor(read_gpus=False) as monitor:
                snapshot = monitor.snapshot()
            assert len(snapshot.processes) + len(snapshot.problems) == 1
    finally:
        is_over.set()
        flapper.join()

"""Killing `apex run` must be the same as killing its job, and must leave nothing behind."""

import json
import os
import resource
import signal
import subprocess
import sys
from contextlib import suppress
from functools import partial

import psutil
import pytest

from control.waiting import wait_until

# It uses the simulated GPU, and shrugs off all that it can.
STUBBORN = """
import ctypes, os, signal, sys, time
from apex_gpu.job.demo import program
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
program.main(5)
exec(sys.argv[1])
print(os.getpid(), flush=True)
time.sleep(200)
"""
GET_PARENT_DEATH_SIGNAL = """
import ctypes
number = ctypes.c_int(-1)
ctypes.CDLL(None).prctl(2, ctypes.byref(number))
print(number.value)
"""


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.fixture
def start(apex_script, sim_env, tmp_path):
    """Returns `apex`, and the process whose pid the job prints."""
    started = []

    def run(*arguments, **options):
        options |= {"stdout": subprocess.PIPE, "start_new_session": True}
        apex = psutil.Popen([apex_script, *arguments], env=sim_env, cwd=tmp_path, **options)
        started.append(apex)
        started.append(psutil.Process(int(apex.stdout.readline())))
        apex.stdout.close()
        return started[-2:]

    yield run
    for process in started:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_the_job_ends_and_nothing_is_left(start, folder, tmp_path, kill):
    apex, job = start("run", "--report=report.json", sys.executable, "-c", STUBBORN, "")
    family = apex.children(recursive=True)
    assert job in family and list(folder.glob("*.apex"))
    kill(apex.pid, signal.SIGKILL)
    assert apex.wait() == -signal.SIGKILL
    wait_until(lambda: all(map(has_ended, family)))
    assert list(folder.iterdir()) == []
    assert json.loads((tmp_path / "report.json").read_text())["launches"] == 205


@pytest.mark.parametrize(
    "deed",
    [
        "os.setsid(); os.closerange(3, 1000); ctypes.CDLL(None).prctl(1, 0)",
        pytest.param(
            "os.setuid(65534)", marks=pytest.mark.skipif(os.getuid() != 0, reason="needs root")
        ),
    ],
)
def test_the_job_ends_whatever_it_did_and_with_no_side_process(start, deed):
    apex, job = start("run", sys.executable, "-c", STUBBORN, deed)
    apex.suspend()
    for process in apex.children():
        if process != job:
            process.kill()
    apex.kill()
    wait_until(lambda: has_ended(job))


def test_the_jobs_children_live_on_as_they_would(start):
    apex, child = start("run", "sh", "-c", "sleep 200 & echo $!; wait")
    wait_until(lambda: len(apex.children()) == 3)
    family = apex.children()
    apex.kill()
    wait_until(lambda: all(map(has_ended, family)))
    assert not has_ended(child)


def test_the_job_has_no_parent_death_signal(apex):
    assert apex("run", sys.executable, "-c", GET_PARENT_DEATH_SIGNAL).stdout == "0\n"


def test_killing_compare_ends_its_job(apex_script, sim_env, tmp_path):
    command = [apex_script, "compare", "sh", "-c", "echo $$ > new; mv new pid; exec sleep 200"]
    with subprocess.Popen(command, env=sim_env | {"TMPDIR": tmp_path}, cwd=tmp_path) as compare:
        wait_until((tmp_path / "pid").exists)
        job = psutil.Process(int((tmp_path / "pid").read_text()))
        compare.kill()
    wait_until(lambda: has_ended(job))


def test_a_supervisor_short_of_descriptors_does_not_end_a_job(apex):
    def output_with(limit):
        restrict = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (limit, limit))
        job = ["sh", "-c", "echo started; sleep 0.3; echo ended"]
        return apex("run", "-q", *job, preexec_fn=restrict).stdout

    assert set(map(output_with, range(6, 12))) - {""} == {"started\nended\n"}

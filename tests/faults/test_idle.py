"""Nothing wakes while a job is idle, and whatever it does next wakes its readers."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from apex_gpu.bench.synthetic import SyntheticProcess
from apex_gpu.paths import SHIM
from apex_gpu.ring import poll_timer
from apex_gpu.ring.folder import POLL_SECONDS, Run
from apex_gpu.ring.layout import POOLED, RECORD, Kind
from apex_gpu.services.monitor import Monitor
from apex_gpu.services.oracle import service as oracle
from control.waiting import wait_until
from faults.harness import WORK, Job
from views.harness import announced_url, scraped

LAUNCHES_BEFORE_REST = 1 + 20 * WORK
# Longer than any interval that APEX polls at.
WINDOW_SECONDS = 1.1

pytestmark = pytest.mark.slow


def context_switches(processes):
    threads = (path for each in processes for path in Path(f"/proc/{each.pid}/task").iterdir())
    lines = (line for path in threads for line in (path / "status").read_text().splitlines())
    return [line for line in lines if "ctxt_switches" in line]


def wait_until_nothing_wakes(processes):
    def is_still():
        try:
            before = context_switches(processes)
            time.sleep(WINDOW_SECONDS)
            return context_switches(processes) == before
        except (FileNotFoundError, ProcessLookupError):
            return False  # A thread has just ended.

    wait_until(is_still)


def test_an_idle_job_its_control_plane_and_an_exporter_never_wake(start, apex_command, sim_env):
    command = [*apex_command, "serve", "--port", "0"]
    with psutil.Popen(command, env=sim_env, stderr=subprocess.PIPE, text=True) as exporter:
        try:
            # The oracle would stay awake for ten seconds more.
            options = ["--metrics-port", "0", "--record", "runs", "--disable", "pool"]
            job = start("rests", "launch", options=options)
            urls = [announced_url(exporter), announced_url(job.supervisor)]
            job.wait_for_pause()
            job.wait_until_watched()
            everyone = [exporter, job.supervisor, *job.supervisor.children()]
            wait_until_nothing_wakes(everyone)
            for url in urls:
                [age] = scraped(url, "apex_snapshot_age_seconds")
                assert age.value < WINDOW_SECONDS
        finally:
            exporter.terminate()
    job.resume()
    job.wait_for_pause()
    report = job.finish().report
    assert (report["launches"], report["records_dropped"]) == (LAUNCHES_BEFORE_REST + 1, 0)
    assert report["energy"]["seconds"] > poll_timer.QUIET_SECONDS + WINDOW_SECONDS


@pytest.fixture
def sleep_of(monkeypatch):
    """Polls once, and says how long the monitor then meant to sleep: 0 if it was woken."""
    sleeps = []

    def readable(files, seconds, real=poll_timer.readable):
        ready = real(files, 0)
        sleeps.append(0 if ready else seconds)
        return ready

    def next_sleep(monitor):
        monitor.poll()
        monitor.wait()
        return sleeps[-1]

    monkeypatch.setattr(poll_timer, "readable", readable)
    monkeypatch.setattr(poll_timer, "QUIET_SECONDS", 0.2)
    return next_sleep


def fall_asleep(monitor, sleep_of):
    wait_until(lambda: sleep_of(monitor) > 1)


def is_woken(monitor):
    """Without a poll, which would find the change by itself."""
    return monitor._timer._arm_watch() is None


def test_any_call_after_a_pause_wakes_the_readers(build, folder, sim_env, tmp_path, sleep_of):
    ways = [
        ("launch", {"APEX_SUBMIT": "always"}),
        ("launch", {"APEX_DISABLE": "all"}),
        ("memset", {"APEX_SUBMIT": "always"}),
        ("allocation", {"APEX_DISABLE": "pool"}),
    ]
    env = sim_env | {"LD_PRELOAD": str(SHIM)}
    jobs = [Job([build.job(), "rests", call], env | more, tmp_path) for call, more in ways]
    for job in jobs:
        job.wait_for_pause()
    wait_until_nothing_wakes([job.supervisor for job in jobs])
    with Monitor(read_gpus=False) as monitor:
        for job in jobs:
            fall_asleep(monitor, sleep_of)
            job.resume()
            job.wait_for_pause()
            assert is_woken(monitor)
        fall_asleep(monitor, sleep_of)
        for job in jobs:
            job.supervisor.kill()
            job.supervisor.communicate()
        assert is_woken(monitor)


@pytest.mark.parametrize("all_users", [False, True])
def test_a_new_process_wakes_a_reader_even_with_no_folder_yet(folder, sleep_of, all_users):
    folder.rmdir()
    with Monitor(all_users, read_gpus=False) as monitor:
        fall_asleep(monitor, sleep_of)
        folder.mkdir()
        assert is_woken(monitor)
        fall_asleep(monitor, sleep_of)
        SyntheticProcess(folder, [""]).end()
        assert is_woken(monitor)


def test_another_runs_processes_wake_nobody(folder, sleep_of):
    with Monitor(run=Run(), read_gpus=False) as monitor:
        fall_asleep(monitor, sleep_of)
        os.utime(SyntheticProcess(folder, [""]).path)
        assert not is_woken(monitor)


def test_the_oracle_lets_its_monitor_sleep_once_the_frees_stop(folder, sleep_of, monkeypatch):
    process, free = SyntheticProcess(folder, [""]), np.zeros(1, RECORD)
    free["kind"], free["flags"] = Kind.FREE, POOLED
    with Monitor(read_gpus=False, runs_services=True) as monitor:
        process.write(free)
        wait_until(lambda: sleep_of(monitor) > POLL_SECONDS)
        assert sleep_of(monitor) <= oracle.HEARTBEAT_SECONDS
        monkeypatch.setattr(oracle, "QUIET_SECONDS", 0)
        fall_asleep(monitor, sleep_of)


def test_a_process_that_cannot_wake_its_readers_is_polled(folder, sleep_of):
    process = SyntheticProcess(folder, [""])
    with Monitor(read_gpus=False) as monitor:
        fall_asleep(monitor, sleep_of)
        shutil.rmtree(folder)
        for _ in range(3):
            time.sleep(poll_timer.QUIET_SECONDS)
            assert sleep_of(monitor) <= POLL_SECONDS
    process.end()

"""A process that can have no segment is counted, and every view says why."""

import json
import os
import signal
import sys

import pytest

from apex_gpu.paths import SHIM
from apex_gpu.ring.folder import Run, create_own_folder
from apex_gpu.ring.layout import SEGMENT
from apex_gpu.ring.unwatched import LEAST_FREE_BYTES, UnwatchedCounter
from faults.harness import with_own_mounts
from views.harness import PROGRAM, SMALL_FILES, eventually
from views.program import STEP

ONE_STEP = [*PROGRAM, "--steps", "1"]
# The driver keeps some, so one of these has just the one that it needs for the folder.
WITH_FEW_DESCRIPTORS = """
import ctypes, os, resource
driver = ctypes.CDLL("libcuda.so.1")
with open(os.devnull) as lowest:
    in_use = lowest.fileno()
for spare in range(1, 5):
    if os.fork() == 0:
        resource.setrlimit(resource.RLIMIT_NOFILE, (in_use + spare, in_use + spare))
        os._exit(driver.cuInit(0))
    assert os.wait()[1] == 0
"""
FORKS = """
import ctypes, os, sys
assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
if os.fork() == 0:
    print("forked", flush=True)
sys.stdin.read()
"""


def test_ranks_without_room_are_counted_in_the_summary_report_and_recording(
    apex, apex_command, start, tmp_path
):
    room_for_two = LEAST_FREE_BYTES + 3 * SEGMENT.itemsize // 2
    small = with_own_mounts(f'mount -t tmpfs -o size={room_for_two} none "$APEX_DIR"')
    # Each starts when the one before has its file, and all live until the input closes.
    ranks = """exec 3<&0; for count in 1 2 3 4 5; do "$@" <&3 &
        until [ $(ls "$APEX_DIR"/apex-*/ | grep -c -e apex -e unwatched) = $count ]
        do sleep 0.05; done; done; echo started; wait"""
    options = ["--report", "report.json", "--record", "runs"]
    run = start(*small, *apex_command, "run", *options, "--", "sh", "-c", ranks, "sh", *ONE_STEP)
    assert run.stdout.readline() == "started\n"
    for summary in (run.communicate()[1], apex("report", "runs").stdout):
        assert f"{2 * len(STEP)} launches in 2 processes (and 3 unwatched)" in summary
        assert "3 processes went unwatched" in summary and "set APEX_DIR" in summary
    for text in ((tmp_path / "report.json").read_text(), apex("report", "runs", "--json").stdout):
        assert json.loads(text)["unwatched"] == {"ENOSPC": 3}


def test_a_process_with_no_descriptor_to_spare_is_counted(apex, folder):
    done = apex("run", "--", sys.executable, "-S", "-c", WITH_FEW_DESCRIPTORS)
    assert "1 process went unwatched" in done.stderr and "`ulimit -n`" in done.stderr
    assert os.listdir(folder) == []


def test_a_job_that_ends_at_once_is_counted(apex):
    brief = 'import ctypes; ctypes.CDLL("libcuda.so.1").cuInit(0)'
    done = apex("run", "--", *SMALL_FILES, sys.executable, "-S", "-c", brief)
    assert "1 process went unwatched" in done.stderr and "no CUDA process" not in done.stderr


def test_the_live_views_count_it_until_it_exits(apex, start, start_job, folder):
    job = start_job(inside=SMALL_FILES)
    eventually(lambda: list(folder.glob("*.unwatched")))
    dashboard = start(sys.executable, "-m", "apex_gpu.cli.dashboard", "--once", "--interval", "0.1")
    for text in (apex("status").stdout, dashboard.communicate()[0]):
        assert "1 process went unwatched" in text and "`ulimit -f`" in text
        assert "No CUDA process" not in text
    assert "1 unwatched process cannot be switched" in apex("off").stderr
    assert (job.communicate(), job.returncode) == (("", ""), 0)
    assert os.listdir(folder) == []


def test_a_killed_process_stops_counting_though_its_child_lives(start, folder):
    job = start(*SMALL_FILES, "env", f"LD_PRELOAD={SHIM}", sys.executable, "-c", FORKS)
    assert job.stdout.readline() == "forked\n"
    create_own_folder()
    assert UnwatchedCounter().collect() == {"EFBIG": 1}
    job.send_signal(signal.SIGKILL)
    job.wait()
    assert UnwatchedCounter().collect() == {} and os.listdir(folder)
    create_own_folder()
    assert os.listdir(folder) == []


@pytest.mark.parametrize(("suffix", "reason"), [(".28", "ENOSPC"), (".\x1b", "unknown")])
def test_a_run_counts_each_of_its_own_once_and_frees_the_dead(folder, suffix, reason):
    run = Run()
    run.hold()
    counter = UnwatchedCounter(run=run)
    for name in (f"{run.id}-1-1", f"{run.id}nested-1-2", "0-1-3"):
        (folder / f"{name}{suffix}.unwatched").touch()
    assert counter.collect() == counter.collect() == {reason: 2}
    assert len(list(folder.glob("*.unwatched"))) == 2


def test_compare_owns_up_to_it(apex):
    done = apex("compare", "-n", "2", "--", *SMALL_FILES, *ONE_STEP)
    assert "1 process went unwatched" in done.stdout and "saw no CUDA" not in done.stdout


def test_a_folder_with_no_inode_left_is_named(apex_command, start):
    # The file system's root, the folder, and the run's own file take them all.
    small = with_own_mounts('mount -t tmpfs -o nr_inodes=3 none "$APEX_DIR"')
    summary = start(*small, *apex_command, "run", "--", *ONE_STEP).communicate()[1]
    assert "(no inode is free): new processes go unwatched; set APEX_DIR" in summary


def test_status_names_a_folder_that_the_shim_would_refuse(apex, folder):
    folder.chmod(0o777)
    assert "new processes go unwatched" in apex("status").stdout
    assert "No such file" in apex("status", env={"APEX_DIR": str(folder / "missing")}).stdout

"""A queued operation that fails, `apex off`, and programs that deferring cannot help."""

import os
import time
from pathlib import Path

import pytest

from apex_gpu.ring.segment import Segment
from faults.harness import with_own_mounts


def test_a_failed_queued_launch_stops_its_context(run_each_build):
    result = run_each_build(
        "errors.a_queued_launch_fails",
        mode="lag",
        silent=False,
        APEX_SIM_DEVICES=2,
        APEX_SIM_FAIL="cuLaunchKernel:4:701",
    )
    [line] = result.stderr.splitlines()
    assert "cuLaunchKernel" in line and "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES" in line
    assert result.state.features["submit"].reason == "failed"


def test_a_failed_queued_matrix_call_stops_its_context(run):
    result = run("blas.a_queued_product_fails", silent=False, APEX_SIM_FAIL="cuLaunchKernel:3:701")
    [line] = result.stderr.splitlines()
    assert "cublasSgemm" in line


def test_switching_off_a_live_process(run):
    process = run.start("ring.pauses", mode="lag")
    assert process.stdout.readline() == "here\n"
    [path] = run.segment_paths()
    Segment(path).switch_off()
    assert run.finish(process).state.inline_launches["switched_off"] == 8


def test_a_short_program_starts_no_thread(run):
    state = run("ring.a_short_program", mode="default").state
    assert state.inline_launches == {"few_launches": 401}


def test_one_core_starts_no_thread(run):
    state = run("ring.one_core", mode="default").state
    assert state.inline_launches["one_core"] and state.counters["launches_deferred"] == 0


V1 = "4:cpu,cpuacct:/job/task"
V1_PERIOD = {"cpu/job/task/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("membership", "files", "has_spare_core"),
    [
        ("0::/job/task", {"job/task/cpu.max": "150000 100000"}, False),
        ("0::/job/task", {"job/task/cpu.max": "max 100000", "job/cpu.max": "50000 100000"}, False),
        ("0::/outside/the/container", {"cpu.max": "100000 100000"}, False),
        ("0::/job/task", {"job/task/cpu.max": "100000 50000", "job/cpu.max": "max 100000"}, True),
        (V1, {"cpu/job/task/cpu.cfs_quota_us": 199000, **V1_PERIOD}, False),
        (V1, {"cpu/job/task/cpu.cfs_quota_us": -1, **V1_PERIOD}, True),
    ],
)
def test_a_cgroup_quota_under_two_cores(run, tmp_path, membership, files, has_spare_core):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("deferring needs two cores")
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    prefix = with_own_mounts(
        f"mount --bind {tmp_path} /sys/fs/cgroup;mount --bind {tmp_path}/membership /proc/$$/cgroup"
    )
    spawn = run.spawn
    run.spawn = lambda command, env: spawn([*prefix, *command], env)
    state = run("ring.launch_bound", mode="default").state
    assert bool(state.counters["launches_deferred"]) == has_spare_core
    assert ("one_core" in state.inline_launches) != has_spare_core


@pytest.mark.parametrize(
    ("program", "verdict"),
    [
        ("launch_bound", "deferred"),
        ("a_sync_after_each", "frequent_waits"),
        ("gpu_bound", "gpu_bound"),
    ],
)
def test_verdicts(run, program, verdict):
    """Each program runs until the shim reaches the verdict, however long that takes."""
    state = run(f"ring.{program}", mode="default").state
    launches = {"deferred": state.counters["launches_deferred"], **state.inline_launches}
    if "one_core" in launches:
        pytest.skip("deferring needs two cores")
    assert launches.get(verdict)


def test_the_submit_thread_sleeps_when_idle(run):
    process = run.start("ring.pauses")
    assert process.stdout.readline() == "here\n"
    tasks = Path(f"/proc/{process.pid}/task").iterdir()
    [thread] = [task for task in tasks if (task / "comm").read_text() == "apex-submit\n"]

    def switches():
        status = (thread / "status").read_text()
        return "State:\tS" in status and status[status.index("voluntary_ctxt") :]

    # A thread that spun would never sleep, and one that polled would keep being switched in.
    while not (before := switches()) or time.sleep(0.2) or switches() != before:
        assert process.poll() is None
    run.finish(process)

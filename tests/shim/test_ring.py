"""The segment as the shim writes it."""

import fcntl
import os
import resource
import stat
import subprocess
from contextlib import contextmanager

import numpy as np
import pytest
from apex_gpu._reader import lib

from apex_gpu.ring.layout import DEFERRED, Kind
from apex_gpu.ring.segment import Segment

DOCKER_SHM_BYTES = 64 << 20


@contextmanager
def paused(run, **options):
    known = set(run.segment_paths())
    process = run.start("ring.pauses", **options)
    assert process.stdout.readline() == "here\n"
    [path] = set(run.segment_paths()) - known
    yield process, path
    if process.poll() is None:
        run.finish(process)


def test_records_describe_the_calls(run):
    result = run("ring.one_of_each")
    records, names = result.segment.read_records(), result.segment.names
    assert [(Kind(r["kind"]), names[r["subject"]], r["amount"]) for r in records] == [
        (Kind.ALLOC, "cuMemAlloc_v2", 256),
        (Kind.LAUNCH, "step", 1),
        (Kind.SYNC, "cuStreamSynchronize", 0),
        (Kind.LAUNCH, "empty", 105),
        (Kind.LAUNCH, "empty", 105),
        (Kind.MEMSET, "cuMemsetD16Async", 20),
        (Kind.COPY, "cuMemcpyDtoDAsync_v2", 24),
        (Kind.FREE, "cuMemFree_v2", 256),
    ]
    assert np.flatnonzero(records["flags"] & DEFERRED).tolist() == [4, 6]
    assert (np.diff(records["time"].astype(np.int64)) > 0).all()
    assert names.count("empty") == 1
    assert result.segment.identity.simulated


@pytest.mark.parametrize("mode", ["default", "always"])
def test_a_full_ring_drops_records_and_keeps_exact_counts(run, mode):
    launches = lib.APEX_RING_RECORDS + 5000
    result = run("ring.launches", launches, mode=mode, APEX_SIM_COSTS=0)
    kept = len(result.segment.read_records())
    state = result.state
    assert kept <= lib.APEX_RING_RECORDS and state.records_dropped >= 5000
    assert state.counters["launches"] == launches + 2
    assert state.counters["launches_deferred"] + sum(state.inline_launches.values()) == launches + 2
    assert state.name_launches[result.segment.names.index("empty")] == launches


def test_the_file_is_small_reserved_and_private(run):
    with paused(run) as (_, path):
        status = path.stat()
        assert status.st_size <= status.st_blocks * 512 <= DOCKER_SHM_BYTES / 16
        assert stat.S_IMODE(status.st_mode) == 0o600
        assert stat.S_IMODE(path.parent.stat().st_mode) == 0o700


def test_several_readers_see_the_same_records(run):
    with paused(run) as (_, path):
        first, second = Segment(path), Segment(path)
        early = first.read_records()
        assert first.is_alive() and second.is_alive()
    assert not first.is_alive()
    assert np.array_equal(np.concatenate([early, first.read_records()]), second.read_records())


def test_a_process_is_more_than_its_pid(run):
    with paused(run) as (process, path):
        identity = Segment(path).identity
        assert identity.pid == process.pid
        assert identity.pid_namespace == os.stat("/proc/self/ns/pid").st_ino
    # An exec keeps the pid. The lock file keeps the first program's segment.
    with (run.folder / "kept.run").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        paths = run("process.exec_starts_afresh", APEX_RUN="kept").paths
    before, after = (Segment(path).identity for path in paths)
    assert before.pid == after.pid and before.id != after.id


def test_a_lone_process_removes_its_file(run):
    with paused(run, APEX_RUN=None) as (_, path):
        pass
    assert not path.exists()


def test_dead_processes_files_are_removed_and_live_ones_kept(run):
    with paused(run) as (_, live), paused(run) as (victim, dead):
        victim.kill()
        victim.communicate()
        run("ring.launches", 1)
        assert live.exists() and not dead.exists()


def test_it_runs_on_without_a_folder(run):
    run("order.threads_share_one_order", APEX_DIR="/nonexistent", EXPECT_SEGMENT=None)


def test_it_does_not_use_a_folder_that_others_can_write(run):
    run.folder.mkdir()
    run.folder.chmod(0o777)
    assert run("order.threads_share_one_order", EXPECT_SEGMENT=None).paths == []


def test_it_runs_on_without_room_for_the_file(run):
    limit = (1 << 20, 1 << 20)
    done = subprocess.run(
        [run.build.program("order"), "threads_share_one_order"],
        env=run.env | {"LD_PRELOAD": str(run.build.shim), "APEX_SUBMIT": "lag", "APEX_RUN": "x"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit),
        capture_output=True,
    )
    left = [path.suffix for path in run.folder.iterdir()]
    assert (done.returncode, done.stderr, left) == (0, b"", [".unwatched"])

"""What docs/internals/limits.md says happens past each limit. test_sizes.py stays within them."""

import os
import resource
import zlib
from dataclasses import replace

import numpy as np
import pytest
from apex_gpu._reader import lib

from apex_gpu.analysis.recording import format as stored
from apex_gpu.analysis.recording.limits import LARGEST_BLOCK, SIZE_CAP
from apex_gpu.analysis.recording.reader import Recording, merged_snapshot
from apex_gpu.bench.synthetic import SyntheticProcess
from apex_gpu.errors import ApexError
from apex_gpu.model.events import GpuReadings
from apex_gpu.model.snapshot import Gpu
from apex_gpu.ring.layout import RECORD
from apex_gpu.ring.state import Call, Dag, Schedule
from apex_gpu.services.monitor import FILES_A_PROCESS, OTHER_FILES, Monitor
from control.test_recording import record
from control.traces import training

HEADER = stored.FILE_HEADER.pack(stored.MAGIC, stored.VERSION)
[UPDATE] = training(1).updates(alive_at_end=True)
UPDATE = replace(UPDATE, new_names=[], records=UPDATE.records[:0])


def test_more_threads_than_the_segment_has_slots(start):
    report = start("more_threads_than_slots").finish().report
    assert report["launches"] == 2 * (lib.APEX_MAX_THREADS + 8)


def test_a_launch_that_finds_the_queue_full_runs_inline(start):
    job = start("fills_the_queue", APEX_SUBMIT="lag", EXPECT_SEGMENT="1").finish()
    assert job.report["processes"][0]["inline_launches"]["queue_full"] == 1


@pytest.mark.parametrize(("parameters", "deferred"), [(1023, 9), (1024, 0)])
def test_a_long_name_is_cut_and_too_many_parameters_run_inline(start, parameters, deferred):
    report = start("one_large_kernel", "5000", str(parameters)).finish().report
    kernels = {each["symbol"]: each["launches"] for each in report["processes"][0]["kernels"]}
    assert (kernels["k" * 4096], report["launches_deferred"]) == (10, deferred)


def test_processes_past_the_limit_wait_their_turn(folder, monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: [OTHER_FILES + 2 * FILES_A_PROCESS] * 2)
    processes = {pid: SyntheticProcess(folder, [""], pid=pid) for pid in range(3)}
    with Monitor(read_gpus=False) as monitor:
        first = monitor.snapshot()
        assert len(first.processes) == 2 and "2 are followed at once" in first.problems[0]
        processes.pop(first.processes[0].identity.pid).end()
        monitor.poll()
        later = monitor.snapshot()
    assert ({each.identity.pid for each in later.processes}, later.problems) == (set(processes), [])


def test_a_huge_recording_is_refused_unread(apex, tmp_path):
    (tmp_path / "one.apexrec").write_bytes(HEADER)
    os.truncate(tmp_path / "one.apexrec", 100 * SIZE_CAP)
    done = apex("report", "one.apexrec")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "it has 100 GiB, and the limit is 1 GiB" in done.stderr


@pytest.mark.parametrize(("level", "size"), [(9, 1 << 20), (1, LARGEST_BLOCK + 1)])
def test_a_bomb_is_refused_at_its_first_block(tmp_path, level, size):
    packed = zlib.compress(bytes(size), level)
    block = stored.BLOCK_HEADER.pack(len(packed), zlib.crc32(packed)) + packed
    (tmp_path / "one.apexrec").write_bytes(HEADER + 100 * block)
    with pytest.raises(ApexError, match="unpacks to more than"):
        merged_snapshot([Recording(tmp_path / "one.apexrec")])


def test_nothing_that_apex_writes_is_taken_for_a_bomb(tmp_path):
    zeros = np.zeros(stored.BLOCK_RECORDS, RECORD)
    path = record(tmp_path / "one.apexrec", [replace(UPDATE, records=zeros)])
    assert merged_snapshot([Recording(path)]).problems == []


def with_state(**fields):
    return [replace(UPDATE, state=replace(UPDATE.state, **fields))]


def with_dag(nodes, edges):
    dag = Dag("graph", "kept", [""], [0] * nodes, [], [[0, 1, 1]] * edges)
    return with_state(schedule=Schedule([dag], []))


def with_names(*names):
    return [replace(UPDATE, new_names=list(each)) for each in names]


def processes(count):
    return [replace(UPDATE, identity=replace(UPDATE.identity, id=str(n))) for n in range(count)]


@pytest.mark.parametrize(
    ("events", "limit"),
    [
        (processes, 4096),
        (lambda count: with_names([""] * (count - 1), [""]), 8192),
        (lambda count: with_names(["k" * count]), 4096),
        (lambda count: with_names(["k" * 4096] * 255, ["k" * (count - 2**20 + 4095), "k"]), 2**20),
        (lambda count: with_state(gpus=[""] * count), 16),
        (lambda count: with_state(calls=[Call(1, "", 0.0)] * count), 128),
        (lambda count: with_dag(count, 1), 4096),
        (lambda count: with_dag(2, count), 32768),
        (lambda count: [GpuReadings(0, [Gpu(str(n), n, True, {})]) for n in range(count)], 1024),
    ],
)
def test_a_recording_is_read_up_to_each_limit_and_refused_past_it(tmp_path, events, limit):
    within = Recording(record(tmp_path / "within.apexrec", events(limit)))
    assert list(within.events()) and within.problem is None
    with pytest.raises(ApexError, match=f"it has more than {limit:,} "):
        list(Recording(record(tmp_path / "past.apexrec", events(limit + 1))).events())

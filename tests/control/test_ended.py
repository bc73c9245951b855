"""A run may start any number of processes, and its totals stay exact."""

import gc
import json
import os
import tracemalloc

import pytest

from apex_gpu.analysis import ended
from apex_gpu.analysis.recording.reader import Recording, merged_snapshot
from apex_gpu.analysis.recording.writer import Recorder
from apex_gpu.bench.synthetic import SyntheticProcess
from apex_gpu.ring.folder import Run
from apex_gpu.services.monitor import Monitor
from apex_gpu.views.report import report_json
from apex_gpu.views.summary import summary_lines
from control.test_reader import launches

LISTED = 12
# Strings from these files linger in the tables of interned and of looked-up names.
PYTHONS_OWN_CACHES = [
    tracemalloc.Filter(False, files) for files in ("*/pathlib*", "*/numpy/*", "*/synthetic.py")
]


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    for name, limit in {"MOST_LISTED": LISTED, "LATEST": 4, "LARGEST": 1, "MAX_NAMES": 5}.items():
        monkeypatch.setattr(ended, name, limit)


@pytest.fixture
def run(folder):
    return Run()


@pytest.fixture
def live_and_end(folder, run):
    def process(monitor, pid, count=10, kernel="kernel", **counters):
        made = SyntheticProcess(folder, ["", kernel], run.id, pid=pid)
        made.write(launches(0, count))
        for name, value in counters.items():
            made.view["counters"][name] = value
        made.end()
        monitor.poll()

    return process


def test_totals_are_exact_and_the_processes_that_matter_stay(run, live_and_end, tmp_path):
    recorder = Recorder(tmp_path / "one.apexrec")
    with Monitor(run=run, read_gpus=False, listener=recorder.add) as monitor:
        live_and_end(monitor, 0, count=1000)
        live_and_end(monitor, 1, count=1, peak_live_bytes=1 << 30)
        for pid in range(2, 50):
            live_and_end(monitor, pid, count=100 - pid, allocations=2)
        snapshot = monitor.final_snapshot()
    recorder.close(0)
    total, report = 1001 + sum(range(51, 99)), json.loads(report_json(snapshot))
    assert (report["launches"], report["allocations"]) == (total, 96)
    assert {each["pid"] for each in report["processes"]} == {*range(8), *range(46, 50)}
    assert report["unlisted"]["count"] == 50 - LISTED
    summary = "\n".join(summary_lines(snapshot))
    assert f"{total:,} launches in 50 processes" in summary and f" {total:,}  " in summary
    assert len(merged_snapshot([Recording(tmp_path / "one.apexrec")]).processes) == 50


def test_kernels_past_the_limit_count_together(run, live_and_end):
    with Monitor(run=run, read_gpus=False) as monitor:
        for pid in range(LISTED + 20):
            live_and_end(monitor, pid, kernel=f"kernel{pid}")
        kernels = monitor.snapshot().unlisted.kernels
    assert [each.launches for each in kernels] == [10] * 5 + [150]
    assert kernels[-1].name == "(unnamed)"


@pytest.mark.parametrize("cap", [1 << 30, 2000], ids=["recording", "past its cap"])
@pytest.mark.slow
def test_memory_stops_growing(run, live_and_end, tmp_path, cap):
    def held_after(count):
        for pid in range(count):
            live_and_end(monitor, pid)
        gc.collect()
        traces = tracemalloc.take_snapshot().filter_traces(PYTHONS_OWN_CACHES).traces
        return sum(each.size for each in traces)

    recorder = Recorder(tmp_path / "one.apexrec", cap)
    tracemalloc.start()
    try:
        with Monitor(run=run, read_gpus=False, listener=recorder.add) as monitor:
            before, after = held_after(5 * LISTED), held_after(300)
    finally:
        tracemalloc.stop()
    assert after - before < 300 * 60


def test_unreadable_segments_are_all_counted(folder, run):
    with Monitor(run=run, read_gpus=False) as monitor:
        for _ in range(3 * LISTED):
            process = SyntheticProcess(folder, [""], run.id)
            monitor.snapshot()
            os.truncate(process.path, 0)
            monitor.poll()
        snapshot = monitor.snapshot()
    assert len(snapshot.processes) == LISTED
    assert len(snapshot.problems) == 11 and snapshot.problems[-1] == "cannot read 26 more segments"

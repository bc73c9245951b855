import os

import numpy as np
import pytest
from apex_gpu._reader import lib

from apex_gpu.bench.synthetic import SyntheticProcess
from apex_gpu.ring.folder import Run
from apex_gpu.ring.layout import RECORD, SEGMENT, Kind
from apex_gpu.ring.segment import Segment
from apex_gpu.services.monitor import Monitor
from apex_gpu.views.report import report_json
from apex_gpu.views.status import status_lines
from apex_gpu.views.summary import summary_lines

RING = lib.APEX_RING_RECORDS
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")


def launches(start, count):
    records = np.zeros(count, RECORD)
    records["time"] = np.arange(start, start + count)
    records["kind"], records["subject"] = Kind.LAUNCH, 1
    return records


def look(**options):
    with Monitor(read_gpus=False, **options) as monitor:
        return monitor.snapshot()


@pytest.fixture
def process(folder):
    return SyntheticProcess(folder, ["", "_Z6kernelv"])


def test_records_come_once_and_in_order_across_the_wrap(process):
    segment, times = Segment(process.path), []
    for start in range(0, 100_000, 20_000):
        process.write(launches(start, 20_000))
        times += segment.read_records()["time"].tolist()
    assert times == list(range(100_000))
    assert (segment.records_dropped, segment.names) == (0, ["", "_Z6kernelv"])


def test_a_slow_reader_counts_what_it_missed(process):
    segment = Segment(process.path)
    process.write(launches(0, 3 * RING))
    records = segment.read_records()
    assert records["time"][-1] == 3 * RING - 1
    assert len(records) + segment.records_dropped == 3 * RING
    assert segment.read_state(alive=True).counters["launches"] == 3 * RING


def test_a_late_reader_has_lost_nothing(process):
    process.write(launches(0, 3 * RING))
    (seen,) = look().processes
    assert seen.state.records_dropped == 0
    assert [(kernel.name, kernel.launches) for kernel in seen.kernels] == [("kernel", 3 * RING)]


def test_launch_cost_is_the_histograms_median(process):
    process.view["counters"]["deferred_cost"][[20, 40, 200]] = 5, 10, 6
    state = look().processes[0].state
    assert state.deferred_launch_seconds == pytest.approx(lib.apex_bucket_ticks(40) * 1e-9)
    assert state.inline_launch_seconds is None


def test_ended_processes_disappear_unless_kept(process):
    with Monitor(read_gpus=False) as monitor:
        assert len(monitor.snapshot().processes) == 1
        process.end()
        assert monitor.snapshot().processes == []
    assert not look(keep_ended=True).processes[0].state.alive


def test_a_run_follows_only_its_own_and_frees_the_dead(folder, process):
    run = Run()
    own = SyntheticProcess(folder, [""], run.id, pid=7)
    own.end()
    assert [each.identity.pid for each in look(run=run).processes] == [7]
    assert (own.path.exists(), process.path.exists()) == (False, True)


def replace_with(make):
    def damage(path):
        other = path.rename(path.with_suffix(".moved"))
        make(path, other)

    return damage


def overwrite(offset, data):
    def damage(path):
        with path.open("r+b") as file:
            file.seek(offset)
            file.write(data)

    return damage


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda path: os.truncate(path, 0), "not an APEX segment"),
        (lambda path: os.truncate(path, 4096), "wrong size"),
        (lambda path: os.truncate(path, SEGMENT.itemsize + 1), "wrong size"),
        (overwrite(0, b"ELF!"), "not an APEX segment"),
        (overwrite(4, b"\x63"), "another release"),
        (overwrite(SEGMENT["identity"].fields["ticks_per_second"][1], bytes(8)), "clock"),
        (replace_with(lambda path, other: path.symlink_to(other)), "not a regular file"),
        (replace_with(lambda path, other: os.mkfifo(path)), "not a regular file"),
        (replace_with(lambda path, other: path.mkdir()), "not a regular file"),
        pytest.param(lambda path: os.chown(path, 12345, -1), "another user", marks=needs_root),
    ],
)
def test_a_bad_file_is_named_and_the_rest_are_read(folder, process, damage, problem):
    good = SyntheticProcess(folder, [""], pid=7)
    damage(process.path)
    snapshot = look()
    assert [each.identity.pid for each in snapshot.processes] == [7]
    assert len(snapshot.problems) == 1 and problem in snapshot.problems[0]
    good.end()


def test_a_file_cut_short_while_it_is_watched(process):
    with Monitor(read_gpus=False) as monitor:
        monitor.poll()
        os.truncate(process.path, 0)
        assert "wrong size" in monitor.snapshot().problems[0]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(12))
def test_random_bytes_never_crash_it(process, seed):
    random = np.random.default_rng(seed)
    with Monitor(read_gpus=False) as monitor, process.path.open("r+b", buffering=0) as file:
        for turn in range(1, 4):
            noise = random.integers(0, [256, 9, 2][seed % 3], SEGMENT.itemsize - 8, np.uint8)
            file.seek(8)
            file.write(noise.tobytes())
            process.view["identity"]["ticks_per_second"] = 10**9
            if seed % 2:
                process.view["records_written"] = turn * 30_000
                process.view["ring"]["subject"] %= 5
            snapshot = monitor.snapshot()
            assert len(snapshot.processes) == 1
            assert [*summary_lines(snapshot, failed=True), *status_lines(snapshot)]
            assert "NaN" not in report_json(snapshot)


@needs_root
def test_other_users_are_seen_only_on_request(folder, process):
    theirs = folder.with_name("apex-12345")
    theirs.mkdir()
    other = SyntheticProcess(theirs, [""])
    for path in (theirs, other.path):
        os.chown(path, 12345, -1)
    folder.with_name("apex-777").symlink_to(theirs)
    assert [each.identity.uid for each in look().processes] == [0]
    assert sorted(each.identity.uid for each in look(all_users=True).processes) == [0, 12345]

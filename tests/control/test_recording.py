import json
import os
from dataclasses import replace
from pathlib import Path

import pytest

from apex_gpu.analysis.recording import format as stored
from apex_gpu.analysis.recording.reader import Recording, merged_snapshot
from apex_gpu.analysis.recording.writer import Recorder
from apex_gpu.model.events import GpuReadings, Omissions
from apex_gpu.model.snapshot import Gpu
from apex_gpu.services.monitor import Monitor
from apex_gpu.views import perfetto
from control.traces import START, TRAIN, Trace, snapshot_of, training

# Written by release 0.1.0 from the simulator. Never make it again: it must open for ever.
FIRST_VERSION = Path(__file__).with_name("first-version.apexrec")
HOSTILE = '\x1b]0;title\x07[bold]\n"quoted"'


def record(path, events, status=0, **options):
    recorder = Recorder(path, **options)
    for event in events:
        recorder.add(event)
    recorder.close(status)
    return path


@pytest.fixture
def recording(tmp_path):
    return record(tmp_path / "one.apexrec", training(50).updates(batch=8000))


@pytest.mark.parametrize("batch", [8000, 10**6])
def test_a_recording_gives_what_the_live_analysis_gave(tmp_path, batch):
    events = [*training(200).updates(batch)]
    events.append(GpuReadings(START, [Gpu("GPU-0", 0, True, {"name": "why"}, power_watts=70.5)]))
    replayed = merged_snapshot([Recording(record(tmp_path / "one.apexrec", events))])
    live = snapshot_of(events)
    assert (replayed.gpus, replayed.problems) == (live.gpus, [])
    for field in ("identity", "state", "steps", "verdict", "last_operations"):
        assert getattr(replayed.processes[0], field) == getattr(live.processes[0], field)


def test_the_first_version_still_opens(apex):
    report = json.loads(apex("report", "--json", FIRST_VERSION).stdout)
    assert (report["launches"], report["steps"], report["problems"]) == (4100, 100, [])
    assert (report["simulated"], report["exit_status"]) == (True, 0)
    assert {kernel["name"] for kernel in report["processes"][0]["kernels"]} == {
        "scale",
        "shift",
        "flip",
    }


def assert_includes(now, before, path="report"):
    if isinstance(before, dict):
        for key, value in before.items():
            assert_includes(now[key], value, f"{path}.{key}")
    elif isinstance(before, list):
        for item, earlier in zip(now, before, strict=True):
            assert_includes(item, earlier, f"{path}[]")
    else:
        assert now == before, path


def test_a_recording_of_0_2_0_gives_all_that_its_own_report_had(apex):
    """That release wrote both files, from the simulator. Never make them again."""
    stored = Path(__file__).with_name("release-0.2.0.apexrec")
    before = json.loads(stored.with_suffix(".json").read_text())
    assert_includes(json.loads(apex("report", "--json", stored).stdout), before)


def test_any_cut_leaves_the_whole_blocks_readable(recording):
    whole, counts = recording.read_bytes(), []
    for length in [0, 5, 12, 15, *range(20, len(whole), len(whole) // 15), len(whole) - 1]:
        recording.write_bytes(whole[:length])
        snapshot = merged_snapshot([Recording(recording)])
        assert "ends early" in snapshot.problems[0]
        counts.append(snapshot.total("launches"))
    assert counts == sorted(counts) and counts[-1] == 50 * len(TRAIN) and len(set(counts)) > 4


def test_damage_stops_the_reading_there(recording):
    data = bytearray(recording.read_bytes())
    data[len(data) // 2] ^= 1
    recording.write_bytes(data)
    snapshot = merged_snapshot([Recording(recording)])
    assert "damaged" in snapshot.problems[0]
    assert 0 < snapshot.total("launches") < 50 * len(TRAIN)


def test_a_block_with_wrong_types_is_damage(tmp_path):
    (update,) = training(5).updates()
    wrong = replace(update, state=replace(update.state, counters={"launches": "many"}))
    snapshot = merged_snapshot([Recording(record(tmp_path / "one.apexrec", [wrong]))])
    assert "damaged" in snapshot.problems[0]


def test_later_blocks_and_keys_are_passed_over(recording):
    with recording.open("ab") as file:
        file.write(stored.encode_block({"type": "novelty"}))
        gpu = {"uuid": "GPU-0", "index": 0, "simulated": True, "unavailable": {}, "novelty": 1}
        file.write(stored.encode_block({"type": "gpus", "unix_time": 0, "gpus": [gpu]}))
    snapshot = merged_snapshot([Recording(recording)])
    assert (snapshot.problems, snapshot.gpus) == ([], [Gpu("GPU-0", 0, True, {})])


def test_the_cap_holds_and_totals_stay_exact(tmp_path, capsys):
    path = record(tmp_path / "one.apexrec", training(400).updates(batch=4000), cap=40_000)
    assert path.stat().st_size <= 40_000
    assert capsys.readouterr().err.count("reached its cap") == 1
    snapshot = merged_snapshot([Recording(path)])
    assert snapshot.total("launches") == 400 * len(TRAIN)
    assert snapshot.processes[0].steps.count == pytest.approx(400, rel=0.02)
    assert "size cap" in snapshot.problems[0]


def test_a_problem_with_odd_bytes_is_replayed_whole(folder, tmp_path):
    (folder / os.fsdecode(b"\xff.apex")).touch()
    recorder = Recorder(tmp_path / "one.apexrec")
    with Monitor(read_gpus=False, listener=recorder.add) as monitor:
        [problem] = monitor.snapshot().problems
    recorder.close(0)
    assert merged_snapshot([Recording(tmp_path / "one.apexrec")]).problems == [problem]


def test_each_nodes_last_count_of_unwatched_processes_is_added(tmp_path):
    counts = [Omissions({"ENOSPC": count}, []) for count in (1, 3)]
    paths = [record(tmp_path / f"{node}.apexrec", counts) for node in range(2)]
    assert merged_snapshot(list(map(Recording, paths))).unwatched == {"ENOSPC": 6}


def test_a_full_disk_gets_one_line(capsys):
    record(Path("/dev/full"), training(20).updates(batch=4000))
    assert capsys.readouterr().err.count("No space left") == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no recording at"),
        (b"something else entirely", "not an APEX recording"),
        (stored.FILE_HEADER.pack(stored.MAGIC, stored.VERSION + 1), "newer APEX"),
    ],
)
def test_what_cannot_be_read_gets_one_line(apex, tmp_path, content, message):
    if content:
        (tmp_path / "one.apexrec").write_bytes(content)
    done = apex("report", tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1) and message in done.stderr


def test_nodes_are_merged_and_the_straggler_is_named(apex, tmp_path):
    for rank, gap in enumerate([10, 10, 18]):
        trace = Trace(gap, id=str(rank), rank=rank, host=f"node{rank}")
        for _ in range(20):
            trace.launch(TRAIN)
            trace.sync((20 - gap) * len(TRAIN))
        (tmp_path / f"node{rank}").mkdir()
        record(tmp_path / f"node{rank}" / "one.apexrec", trace.updates())
    output = apex("report", "node0", tmp_path).stdout
    assert f"{60 * len(TRAIN):,} launches in 3 processes" in output
    assert "straggler: rank 2 on node2" in output


def test_names_stay_text(apex, tmp_path):
    trace = Trace(program=HOSTILE)
    trace.launch([HOSTILE] * 3)
    path = record(tmp_path / "one.apexrec", trace.updates(), status=-9)
    output = apex("report", path, "--perfetto", "trace.json").stdout
    assert "\x1b" not in output and '\\x1b]0;title\\x07[bold]\\n"quoted"' in output
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [each["name"] for each in events if each["ph"] == "X"] == [HOSTILE] * 3


def test_the_timeline_has_each_call_at_its_time(apex, tmp_path, recording):
    apex("report", recording, "--perfetto", "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    calls = [(each["name"], each["ts"], each["dur"]) for each in events if each["ph"] == "X"]
    assert len(calls) == 50 * (len(TRAIN) + 1)
    assert calls[:2] == [("cuMemcpyHtoDAsync_v2", 1000, 5), ("embed", 1005, 0)]


def test_a_long_timeline_is_cut_and_can_start_later(tmp_path, recording, monkeypatch):
    monkeypatch.setattr(perfetto, "MOST_SLICES", 100)
    timeline = perfetto.Timeline(merged_snapshot([Recording(recording)]), skip_seconds=0.2)
    with (tmp_path / "trace.json").open("w") as file:
        timeline.write(Recording(recording).events(), file)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    times = [each["ts"] for each in events if "ts" in each]
    assert len(times) == 100 and min(times) >= 200_000 and timeline.left_out > 10_000


def test_the_timeline_never_replaces_a_recording(apex, recording):
    before = recording.read_bytes()
    assert apex("report", recording, "--perfetto", recording).returncode == 1
    assert recording.read_bytes() == before

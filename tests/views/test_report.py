import json

from apex_gpu.analysis.recording.reader import Recording, merged_snapshot
from apex_gpu.views.report import report_json
from views.harness import ROOT, process, snapshot


def test_only_listed_counters_are_published():
    report = json.loads(report_json(snapshot(process(counters={"internal": 1, "frees": 2}))))
    [entry] = report["processes"]
    assert entry["frees"] == 2 and "internal" not in entry


def test_every_listed_counter_is_one_that_the_shim_keeps():
    [entry] = json.loads(report_json(snapshot(process())))["processes"]
    unknown = {key for key, value in entry.items() if value is None}
    optional = {"rank", "inner_pid", "schedule", "critical_path", "memory"}
    assert unknown <= optional | {"deferred_launch_seconds", "inline_launch_seconds"}


def test_an_older_recording_has_every_key():
    recording = Recording(ROOT / "tests/control/first-version.apexrec")
    old, new = (
        json.loads(report_json(each))
        for each in (merged_snapshot([recording]), snapshot(process()))
    )
    for part in ("processes", "gpus"):
        assert old[part][0].keys() == new[part][0].keys()

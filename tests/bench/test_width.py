import pytest

from apex_gpu.analysis.recording.reader import find_recordings, merged_snapshot
from apex_gpu.bench.sandbox import empty_sandbox
from apex_gpu.bench.width import cases
from apex_gpu.bench.width.table import measurements

# These have no input to prepare, and tests of their own.
WITH_INPUT = [case for case in cases.CASES if case.small and case.command != "doctor"]


@pytest.mark.parametrize("case", WITH_INPUT, ids=lambda case: f"{case.command} {case.unit}")
@pytest.mark.slow
def test_each_case_runs(case, monkeypatch):
    monkeypatch.setattr(cases, "GOVERNED_SECONDS", 0)
    with empty_sandbox() as sandbox:
        assert min(case.prepare(sandbox, max(1, case.small // 100))()) > 0


def test_the_recordings_hold_what_the_table_says():
    with empty_sandbox() as sandbox:
        sandbox.record(updates=3, launches=1001, kernels=1000)
        snapshot = merged_snapshot(find_recordings([sandbox.root]))
    assert (snapshot.total("launches"), len(snapshot.busiest.kernels)) == (3000, 1000)
    assert snapshot.problems == []


@pytest.mark.slow
def test_the_table_has_both_sizes():
    *_, line = measurements("off", rounds=1)
    assert line.startswith("off") and line.count("MiB") == 2

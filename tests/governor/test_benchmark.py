import json

import pytest
from click.testing import CliRunner

from apex_gpu.bench.governor.benchmark import Run, score
from apex_gpu.bench.governor.curves import Curve, read_curves
from apex_gpu.bench.governor.simulated_job import Outcome
from apex_gpu.cli.commands.bench import governor as command
from apex_gpu.errors import ApexError

# Made up.
TABLE = """\
set,gpu,knob,workload,setting,time_s,energy_j
s,big,watts,train,300,10,2000
s,big,watts,train,250,10.2,1800
s,big,watts,train,200,10.8,1680
s,big,watts,train,150,20,2200
s,small,mhz,infer,900,2.4,80
s,small,mhz,infer,1400,2,100
"""
POINTS = {300: (1, 1), 250: (1.02, 0.9), 200: (1.08, 0.84), 150: (2, 1.1)}


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "curves.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.mark.parametrize(
    "content",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace(",", ";"),
        TABLE.replace(",", "\t"),
        TABLE.replace(",", ", "),
        TABLE.replace("\n", ",,\n") + ",,,,,,\n\n",
        "My curves,,\n\n" + TABLE.replace("time_s", "Time_S"),
        TABLE.replace("2000", '"2.0E+03"'),
    ],
)
def test_a_spreadsheets_copy_reads_the_same(saved, content):
    big, small = read_curves(saved(content))
    assert (big.gpu, small.gpu) == ("big", "small")
    assert big.points == {at: pytest.approx(pair) for at, pair in POINTS.items()}
    assert small.points == {1400: (1, 1), 900: (1.2, 0.8)}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "no header row"),
        (TABLE.splitlines()[0], "no rows"),
        (TABLE.replace("energy_j", "joules"), "columns energy_j"),
        (TABLE.replace("knob", "gpu"), "two columns named gpu"),
        (TABLE.encode("utf-16"), "not UTF-8"),
        (TABLE.replace(",", ";").replace(".", ","), "line 3: time_s is '10,2'"),
        (TABLE.replace("10.2", "10,2"), "line 3 has more cells"),
        (TABLE.replace("2000", "2.000"), "decimal marks"),
        (TABLE.replace("1800", "nan"), "line 3: energy_j is 'nan'"),
        (TABLE.replace("1800", "0"), "positive number"),
        (TABLE.replace(",1800", ""), "line 3 has no energy_j"),
        (TABLE.replace("250", "300"), "line 3 repeats the setting 300"),
        (TABLE.replace("infer,900", "other,900"), "only one setting"),
        pytest.param(TABLE + " " * 2**20, "limit of 1 MiB", id="too large"),
    ],
)
def test_what_cannot_be_read_gets_its_cause_named(saved, content, words):
    with pytest.raises(ApexError, match=words):
        read_curves(saved(content))


def test_scores_are_totals_and_half_a_point_over_is_the_line():
    curve, flat = Curve("g", POINTS), Curve("g", {2: (1, 1), 1: (1.5, 0.5)})
    runs = [Run(curve, Outcome(0.0549, 0.09)), Run(flat, Outcome(0.0551, 0.03))]
    scores = score(runs, 0.05)
    assert scores["share_of_best"] == pytest.approx(1.2) and scores["over_budget_ratio"] == 0.5
    assert score(runs[1:], 0.05)["share_of_best"] is None


def test_the_command_is_repeatable_labelled_and_ahead_of_the_rivals(saved):
    def bench(*options):
        return CliRunner().invoke(command, [str(saved(TABLE)), "--max-slowdown", "5", *options])

    printed = bench("--json", "--gpus", "big", "--seeds", "3").output
    result = json.loads(printed)
    assert result["replay"] and result["runs"] == 3 and list(result["by_gpu"]) == ["big"]
    assert result["best_fixed_saving"] == pytest.approx(0.1) and result["over_budget_ratio"] == 0
    assert all(
        result["share_of_best"] > 1 > x["share_of_best"] for x in result["baselines"].values()
    )
    assert printed == bench("--json", "--gpus", "big", "--seeds", "3").output
    assert "not a run on hardware" in bench().output
    assert "no GPU is called 'huge': choose from big, small" in bench("--gpus", "huge").output

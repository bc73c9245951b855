"""What `apex compare` does with logs that span several blocks."""

import pytest

from apex_gpu.job.compare import outputs, selection
from apex_gpu.job.compare.outputs import Difference, compare_outputs
from apex_gpu.job.compare.selection import Selector

LONG = "é" * 200


@pytest.fixture
def select(tmp_path, monkeypatch):
    monkeypatch.setattr(outputs, "BLOCK", 7)
    monkeypatch.setattr(selection, "BLOCK", 16)

    def run(selector, log):
        (folder := tmp_path / str(len(list(tmp_path.iterdir())))).mkdir()
        (folder / "stdout").write_text(log, encoding="utf-8")
        (folder / "stderr").write_text("noise")
        return selector.select(folder)

    return run


@pytest.mark.parametrize(
    ("plain", "apex", "stopped", "lines", "difference"),
    [
        ("a\nb", "a\nb", False, 2, None),
        ("a\nb\n", "a\nb", False, 2, (2, "b\n", "b")),
        ("123456\n", "123456\nmore\n", False, 2, (2, None, "more\n")),
        ("one\ntwo=1\nend\n", "one\ntwo=2\nend\n", False, 3, (2, "two=1\n", "two=2\n")),
        (
            f"\n{LONG}1{LONG}",
            f"\n{LONG}2",
            False,
            2,
            (2, f"{LONG[:40]}1{LONG[:59]}", f"{LONG[:40]}2"),
        ),
        ("a\nb\nc\n", "a\nb\nx", True, 2, None),
        ("a\nb\nc\n", "a\nx\n", True, 2, (2, "b\n", "x\n")),
    ],
)
def test_the_first_difference(select, plain, apex, stopped, lines, difference):
    selector = Selector([], [])
    first, second, third = (select(selector, log) for log in (plain, plain, apex))
    verdict = compare_outputs([first, second], [third], stopped)
    assert verdict.lines == lines
    assert verdict.difference == (difference and Difference("stdout", *difference))


def test_matches_keep_their_order_and_stay_within_lines(select):
    selector = Selector([r"(a)=(\d)|(z)", r"^b=\s*(\d+)$"], [])
    kept = select(selector, "b=12\nx a=1 a=2\nb=\n3\n" * 3 + "z")["stdout"]
    assert kept.read_text() == "12\na 1\na 2\n" * 3 + "z\n"


def test_equal_output_is_stored_once(select, tmp_path):
    selector = Selector([], [])
    for log in ("same", "same", "other", "same"):
        select(selector, log)
    assert sorted(each.read_text() for each in tmp_path.glob("*/*")) == ["other", "same"]

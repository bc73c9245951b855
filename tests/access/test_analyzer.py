import os
from dataclasses import replace

import pytest

from access.known import NAMES
from apex_gpu.services.scheduler.access import Analyzer, cache, tools
from apex_gpu.services.scheduler.access.analyzer import UNFINISHED
from apex_gpu.services.scheduler.access.cache import Cache, key_of
from apex_gpu.services.scheduler.access.cubin import Cubin


def test_results_arrive_in_the_background(cubin, results, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    # The job's directory is not where the child's modules come from.
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pickle.py").write_text("raise SystemExit(1)")
    with Analyzer() as analyzer:
        futures = [analyzer.submit(cubin.read_bytes(), 90, [name]) for name in NAMES]
        garbage = analyzer.submit(b"garbage", 90, ["add"])
        assert {name: each for future in futures for name, each in future.result(100).items()} == (
            results
        )
        assert "damaged" in garbage.result(100)["add"].reason
        assert analyzer.submit(cubin.read_bytes(), 90, NAMES).result(100) == results
    assert len(list((tmp_path / "apex-gpu" / "access").iterdir())) == len(NAMES)


def test_closing_leaves_nobody_waiting(cubin, tmp_path):
    analyzer = Analyzer(tmp_path)
    early = analyzer.submit(cubin.read_bytes(), 90, NAMES)
    analyzer.close()
    assert list(early.result(100)) == NAMES
    assert analyzer.submit(cubin.read_bytes(), 90, ["add"]).result(100) == {"add": UNFINISHED}


@pytest.mark.parametrize("child", ["/bin/false", "/bin/true", "/absent"])
def test_a_child_that_gives_no_answer(cubin, tmp_path, monkeypatch, child):
    monkeypatch.setattr("sys.executable", child)
    future = Analyzer(tmp_path).submit(cubin.read_bytes(), 90, ["add"])
    assert future.result(100) == {"add": UNFINISHED}


def test_the_cache_replaces_nvdisasm(cubin, results, analyse, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(tools, "find_tool", lambda name: None)
        assert "nvdisasm is not installed" in analyse(cubin.read_bytes(), ["add"])["add"].reason
    assert analyse(cubin.read_bytes()) == results
    monkeypatch.setattr(tools, "find_tool", lambda name: None)
    assert analyse(cubin.read_bytes()) == results


def test_damaged_entries_are_computed_again(cubin, results, analyse, tmp_path):
    analyse(cubin.read_bytes())
    entries = {path: path.read_bytes() for path in (tmp_path / "cache").iterdir()}
    contents = list(entries.values())
    for number, (path, content) in enumerate(entries.items()):
        damage = [b"", content[:-5], content.replace(b"[0", b"[8"), contents[number - 1]]
        path.write_bytes(damage[number % len(damage)])
    assert analyse(cubin.read_bytes()) == results
    assert {path: path.read_bytes() for path in (tmp_path / "cache").iterdir()} == entries


def test_the_key_covers_code_facts_and_version(cubin, monkeypatch):
    kernel = Cubin(cubin.read_bytes()).kernel("add")
    changes = {"code": b"", "parameter_bytes": 8, "jump_tables": {1: (2,)}, "assert_handlers": (3,)}
    keys = {key_of(kernel), *(key_of(replace(kernel, **{k: v})) for k, v in changes.items())}
    monkeypatch.setattr(cache, "analysis_version", lambda: "next")
    assert len(keys | {key_of(kernel)}) == len(changes) + 2


@pytest.mark.parametrize("fault", ["open to others", "another user's", "not a folder"])
def test_a_cache_that_is_not_the_users_own_is_unused(results, tmp_path, monkeypatch, fault):
    folder = tmp_path / "cache"
    Cache(folder).put("old", results["add"])
    assert Cache(folder).get("old") == results["add"]
    if fault == "open to others":
        folder.chmod(0o777)
    elif fault == "another user's":
        monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    else:
        folder = folder / "old"
    Cache(folder).put("new", results["add"])
    assert Cache(folder).get("old") is None
    assert os.listdir(tmp_path / "cache") == ["old"]

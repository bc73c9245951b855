import ctypes.util
import os
import shutil
import subprocess

import pytest

from apex_gpu.errors import ApexError
from apex_gpu.job.environment import job_environment
from apex_gpu.job.features import ON_BY_DEFAULT, choose_features
from apex_gpu.job.loader import loadable
from apex_gpu.paths import SHIM


def environment(base, enable=(), disable=(), observe=False):
    return job_environment(base, "run", choose_features(base, enable, disable), observe)


@pytest.mark.parametrize(
    ("env", "enable", "disable", "expected"),
    [
        ({}, [], [], ON_BY_DEFAULT),
        ({}, [], ["all"], set()),
        ({}, ["submit"], ["all"], {"submit"}),
        (
            {},
            ["malloc"],
            ["blas, host", "submit"],
            ON_BY_DEFAULT - {"blas", "host", "submit"} | {"malloc"},
        ),
        ({"APEX_DISABLE": "blas"}, [], ["host"], ON_BY_DEFAULT - {"blas", "host"}),
        ({"APEX_DISABLE": "blas"}, ["blas"], [], ON_BY_DEFAULT),
        ({"APEX_ENABLE": "malloc"}, [], ["malloc"], ON_BY_DEFAULT),
    ],
)
def test_features(env, enable, disable, expected):
    chosen = choose_features(env, enable, disable)
    assert chosen == expected
    assert choose_features(job_environment(env, "run", chosen, observe=True)) == expected


def test_the_users_preloads_stay_first_and_the_shim_comes_once(folder):
    env = environment({"LD_PRELOAD": "libasan.so /old/libapex.so:libmine.so"})
    assert env["LD_PRELOAD"] == f"libasan.so:libmine.so:{loadable(SHIM)}"


@pytest.mark.parametrize(("base", "observe"), [({}, True), ({"APEX_OBSERVE": "1"}, False)])
def test_no_allocator_is_touched_when_observing(base, observe):
    env = environment(base, enable=["malloc"], observe=observe)
    assert "PYTHONMALLOC" not in env and "mimalloc" not in env["LD_PRELOAD"]


@pytest.mark.skipif(not ctypes.util.find_library("mimalloc"), reason="mimalloc is not installed")
def test_malloc_really_loads_mimalloc_with_large_pages(apex):
    done = apex("run", "--enable", "malloc", "env", env={"MIMALLOC_VERBOSE": "1"})
    assert "large_os_pages': 1" in done.stderr
    assert "PYTHONMALLOC=malloc" in done.stdout.splitlines()


def test_the_users_allocator_settings_win(tmp_path):
    (tmp_path / "mine.so").touch()
    base = {"PYTHONMALLOC": "debug", "MIMALLOC_LARGE_OS_PAGES": "0"}
    env = environment({**base, "APEX_MIMALLOC": str(tmp_path / "mine.so")}, enable=["malloc"])
    assert env.items() >= base.items() and "MIMALLOC_ALLOW_LARGE_OS_PAGES" not in env
    assert env["LD_PRELOAD"].endswith("/mine.so")


def test_missing_mimalloc_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(ctypes.util, "find_library", lambda name: None)
    with pytest.raises(ApexError, match="apt install"):
        environment({}, enable=["malloc"])


@pytest.mark.parametrize("name", ["my env", "a:b", "$ORIGIN"])
def test_the_shim_loads_from_an_awkward_path(folder, tmp_path, name):
    (tmp_path / name).mkdir()
    copy = tmp_path / name / SHIM.name
    shutil.copy(SHIM, copy)
    env = {**os.environ, "LD_PRELOAD": loadable(copy)}
    assert str(copy) in subprocess.check_output(["cat", "/proc/self/maps"], env=env, text=True)

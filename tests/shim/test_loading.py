"""The shim in processes that never initialise CUDA, and what it exports."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from apex_gpu.paths import SHIM
from shim.harness import DRIVER, PROGRAMS


@pytest.mark.parametrize(
    "command",
    [
        ["bash", "-c", "echo $(ls /proc/$$/task | wc -l); ls /proc/$$/fd; echo no >&2; exit 3"],
        ["ls", "-la", Path(__file__).parent / "programs"],
        [sys.executable, "-c", "pass"],
        [sys.executable, "-c", "import ctypes, os; print(len(os.listdir('/proc/self/task')))"],
    ],
    ids=["bash", "ls", "python", "python-extensions"],
)
def test_other_programs_are_unchanged(sim_env, command):
    def outcome(**variables):
        done = subprocess.run(command, env=sim_env | variables, capture_output=True)
        return done.returncode, done.stdout, done.stderr

    assert outcome(LD_PRELOAD=str(SHIM), APEX_SUBMIT="always", APEX_RUN="test") == outcome()
    assert os.listdir(sim_env["APEX_DIR"]) == []


def test_loading_the_driver_starts_nothing(run):
    assert run("no_driver.loads_the_driver_without_initialising").stdout == ""
    assert os.listdir(run.env["APEX_DIR"]) == []


def test_a_failed_init_leaves_no_segment(run):
    process = run.start("ring.launches", 0, APEX_SIM_DEVICES=0)
    assert "cuInit(0) is 100" in process.communicate()[1]
    assert run.segment_paths() == []


def readelf(option, library=SHIM):
    command = ["readelf", "--wide", option, library]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()


def check_exports(shim):
    rows = [line.split() for line in readelf("--dyn-syms", shim)]
    exports = {row[7] for row in rows if len(row) > 7 and row[3] == "FUNC" and row[6] != "UND"}
    assert {"cublasGemmEx@libcublas.so.12", "cublasGemmEx@libcublas.so.13"} <= exports
    assert "cudaGetDevice@libcudart.so.13" in exports
    # But for what the agent calls, only hidden versions. Nothing that musl could fail to find.
    assert not [name for name in exports if name.count("@") != 1 and "apex_graphs_" not in name]
    assert not [row for row in rows if row[4:7] == ["GLOBAL", "DEFAULT", "UND"]]
    assert not [row for row in rows if row[7:] and row[7].startswith("dl_iterate_phdr")]
    needed = {line.split("[")[1].split(".")[0] for line in readelf("-d", shim) if "NEEDED" in line}
    assert {"libc"} <= needed <= {"libc", "libdl", "libpthread"}


def test_exports():
    check_exports(SHIM)


def test_it_has_the_c_librarys_default_version_of_each_function():
    def versions(library, mark):
        rows = (line.split() for line in readelf("--dyn-syms", library) if " FUNC " in line)
        names = (row[7] for row in rows if row[6] != "UND")
        return {tuple(name.split(mark)) for name in names if mark in name}

    maps = Path("/proc/self/maps").read_text().split()
    libc = next(word for word in maps if Path(word).name.startswith(("libc.so", "libc-")))
    own = versions(SHIM, "@")
    assert {each for each in versions(libc, "@@") if each[0] in dict(own)} <= own


@pytest.mark.skipif(not shutil.which("musl-gcc"), reason="needs musl-tools")
def test_a_musl_program_is_unchanged(sim_env, tmp_path):
    program = tmp_path / "musl"
    subprocess.run(["musl-gcc", "-D_GNU_SOURCE", PROGRAMS / "musl.c", "-o", program], check=True)
    plain = subprocess.run(program, env=sim_env, capture_output=True, check=True)
    shimmed = subprocess.run(program, env=sim_env | {"LD_PRELOAD": str(SHIM)}, capture_output=True)
    assert (shimmed.returncode, shimmed.stderr) == (0, b"")
    assert shimmed.stdout == b"preloaded\n" + plain.stdout


@pytest.mark.parametrize("is_first", [True, False])
def test_another_interposer_of_dlsym_keeps_its_calls(run, is_first):
    run.build.library("libhooks.so")
    both = [str(run.build.folder / "libhooks.so"), str(run.build.shim)]
    run("entry.beside_hooks", LD_PRELOAD=":".join(both if is_first else both[::-1]))


def link_entry_with(run, monkeypatch, *flags):
    run.build.program("entry")
    sources = [PROGRAMS / f"{each}.c" for each in ("entry", "case", "gpu")]
    program = run.build._compile(f"entry{flags[0]}", ["-rdynamic", *sources, *flags], [DRIVER])
    monkeypatch.setattr(run.build, "program", lambda _: program)


def test_a_program_at_a_fixed_address(run, monkeypatch):
    link_entry_with(run, monkeypatch, "-no-pie", "-fno-pic")
    for case in ("by_linking", "by_dlsym_default", "by_a_dlsym_that_was_looked_up"):
        run(f"entry.{case}")


def test_a_sanitizer_that_comes_before_the_shim(run, monkeypatch):
    link_entry_with(run, monkeypatch, "-static-libasan", "-fsanitize=address")
    monkeypatch.setattr(run.build, "sanitize", "address")
    run("entry.by_a_dlsym_that_was_looked_up")


def test_a_program_started_through_the_loader(run):
    [line] = [each for each in readelf("-l", run.build.program("entry")) if "interpreter" in each]
    spawn = run.spawn
    run.spawn = lambda command, env: spawn([line.split()[-1].rstrip("]"), *command], env)
    run("entry.by_dlsym")


def test_gprof_gets_its_profile(run, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    link_entry_with(run, monkeypatch, "-pg")
    assert "gprof" in run("entry.only_observed").state.features["submit"].detail
    assert (tmp_path / "gmon.out").exists()

"""The shim in processes that never initialise CUDA, and what it exports."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from apex_gpu.paths import SHIM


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
    by_default = {name.partition("@")[0] for name in exports if name.count("@") != 1}
    assert by_default == {"dlsym", "__gmon_start__", "sigaction", "signal", "__sysv_signal"}
    others = {name.partition("@")[0] for name in exports if not name.startswith("cu")}
    assert others - by_default == {
        "pthread_cond_wait",
        "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE",
    }


def test_exports():
    check_exports(SHIM)


def test_it_links_to_libc_alone():
    needed = {line.split("[")[1].split(".")[0] for line in readelf("-d") if "NEEDED" in line}
    assert "libc" in needed
    assert needed <= {"libc", "libdl", "libpthread", "ld-linux-x86-64", "ld-linux-aarch64"}

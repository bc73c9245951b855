"""The control plane stops or dies, the job does unusual things, or another library is preloaded."""

import shutil
import subprocess
from ctypes.util import find_library

import pytest

from apex_gpu.paths import SHIM
from apex_gpu.ring.segment import Segment
from faults.harness import ONCE, TWICE
from shim.harness import SANITIZER_OPTIONS, fix_addresses


def test_a_stopped_control_plane_holds_up_neither_the_job_nor_its_end(start):
    job = start("is_disturbed", "true")
    job.reach_half_way()
    job.wait_until_watched()
    job.control_plane().suspend()
    assert "stopped waiting" not in job.finish().stderr
    assert job.report["launches"] == TWICE


def test_the_control_plane_is_killed_while_the_job_launches(start):
    job = start("works_until_told")
    job.wait_for_pause()
    job.wait_until_watched()
    control_plane = job.control_plane()
    control_plane.kill()
    control_plane.wait()
    assert "no summary" in job.finish().stderr


def test_a_job_that_closes_every_descriptor_is_still_alive(start, folder):
    job = start("closes_every_descriptor", EXPECT_SEGMENT="1")
    job.wait_for_pause()
    [path] = folder.glob("*.apex")
    assert Segment(path).is_alive()
    assert job.finish().report["launches"] > TWICE


def test_a_daemon_outlives_the_run(start):
    job = start("daemonises")
    job.wait_for_pause()
    assert job.supervisor.wait() == 0
    assert job.finish().stdout == "done\n"


@pytest.mark.parametrize("place", ["first", "last"])
@pytest.mark.parametrize("name", ["jemalloc", "asan"])
def test_another_allocator(build, sim_env, name, place):
    library = find_library(name) or pytest.skip(f"lib{name} is not installed")
    preloads = f"{library}:{SHIM}" if place == "first" else f"{SHIM}:{library}"
    env = {**sim_env, **SANITIZER_OPTIONS, "LD_PRELOAD": preloads}
    # With a segment expected, the scene checks that its launches are deferred.
    env |= {"APEX_SUBMIT": "lag", "EXPECT_SEGMENT": "1"}
    done = subprocess.run(
        [build.job(), "closes_every_descriptor"],
        env=env,
        input=b"\n",
        capture_output=True,
        preexec_fn=fix_addresses,
    )
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_program_built_with_asan(apex, build):
    job = [build.job_with_asan(), "works"]
    env = {"APEX_SUBMIT": "always", "ASAN_OPTIONS": "exitcode=9"}
    done = apex("run", "--", *job, env=env, preexec_fn=fix_addresses)
    assert done.returncode == 0, done.stderr
    assert f"{ONCE} launches" in done.stderr


def test_another_interposer_sees_every_launch(start, build):
    job = start("works", LD_PRELOAD=str(build.interposer())).finish()
    assert job.stdout == f"{ONCE} launches\n"


def test_a_second_copy_of_the_shim(start, tmp_path):
    copy = shutil.copy(SHIM, tmp_path / "libapex-old.so")
    assert start("works", LD_PRELOAD=str(copy)).finish().report["launches"] == ONCE

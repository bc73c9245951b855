"""Whatever happens to APEX's files, the job gets its results."""

import os
import random

import pytest

from apex_gpu.ring.layout import SEGMENT
from faults.harness import ONCE, TWICE, with_own_mounts

SMALL_RUNTIME_DISK = 'mount -t tmpfs -o size=64m none "$APEX_DIR"'
FILL = '! cat /dev/zero 2>/dev/null >"{}/filler"'
FILL_RUNTIME_DISK = FILL.format("$APEX_DIR")
MAKE_READ_ONLY = 'mount --bind -o ro "$APEX_DIR" "$APEX_DIR"'


def test_a_read_only_runtime_folder(start, folder):
    job = start("works", outside=with_own_mounts(MAKE_READ_ONLY)).finish()
    assert "Read-only file system" in job.stderr and "unwatched" in job.stderr


def test_a_full_runtime_folder(start):
    job = start("works", outside=with_own_mounts(f"{SMALL_RUNTIME_DISK}; {FILL_RUNTIME_DISK}"))
    assert "shared memory is full" in job.finish().stderr


def test_publishing_needs_no_working_mremap(start, build):
    job = start("works", LD_PRELOAD=str(build.broken_mremap()))
    assert job.finish().report["launches"] == ONCE


@pytest.mark.parametrize(
    ("setup", "fault"),
    [
        (None, 'rm -r "$APEX_DIR"'),
        (SMALL_RUNTIME_DISK, FILL_RUNTIME_DISK),
        ("true", MAKE_READ_ONLY),
    ],
    ids=["deleted", "full", "read-only"],
)
def test_the_runtime_folder_fails_mid_run_and_the_report_is_whole(start, setup, fault):
    job = start("is_disturbed", fault, outside=with_own_mounts(setup) if setup else ())
    job.reach_half_way()
    job.wait_until_watched()
    assert job.finish().report["launches"] == TWICE


def test_the_disk_fills_during_a_recording(start):
    disk = with_own_mounts("mkdir runs; mount -t tmpfs -o size=8k none runs")
    job = start("many_threads", "1", options=["--record", "runs"], outside=disk).finish()
    assert job.stderr.count("stops here: No space left") == 1
    assert job.report["launches"] == 64 * ONCE


@pytest.mark.parametrize("seed", range(3))
def test_random_bytes_in_a_live_segment(start, folder, seed):
    noise = random.Random(seed)
    job = start("works_until_told", APEX_ENABLE="reorder" if seed else "")
    job.wait_for_pause()
    job.wait_until_watched()
    [path] = folder.glob("*.apex")
    with path.open("r+b", buffering=0) as file:
        for _ in range(20):
            os.pwrite(file.fileno(), noise.randbytes(SEGMENT.itemsize), 0)
    assert job.finish().report["exit_status"] == 0


def test_a_shim_of_another_release(start, folder):
    job = start("is_disturbed", "true")
    job.wait_for_pause()
    control_plane = job.control_plane()
    control_plane.suspend()
    job.resume()
    job.wait_for_pause()
    [path] = folder.glob("*.apex")
    with path.open("r+b") as file:
        file.seek(SEGMENT["identity"].fields["version"][1])
        file.write(b"\x63")
    control_plane.resume()
    assert job.finish().stderr.count("another release of APEX") == 1
    assert job.report["processes"] == []


def test_a_link_in_place_of_the_runtime_folder_is_not_followed(start, folder, tmp_path):
    target = folder.rename(tmp_path / "elsewhere")
    folder.symlink_to(target)
    (target / "0-1-1.apex").touch()
    assert "unwatched" in start("works").finish().stderr
    assert os.listdir(target) == ["0-1-1.apex"]

"""The oracle with the real shim, on the simulator. One that fails costs only speed."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import pytest
from apex_gpu._reader import lib

from apex_gpu.bench.synthetic import SyntheticProcess
from apex_gpu.paths import SHIM
from apex_gpu.ring.folder import segment_paths
from apex_gpu.ring.layout import POOLED, RECORD, SEGMENT, Kind
from apex_gpu.ring.segment import Segment
from apex_gpu.services.oracle.plan import PLAN
from apex_gpu.services.oracle.service import Oracle
from apex_gpu.services.oracle.sharing import Sharing
from control.waiting import wait_until

MIB = 2**20
PROGRAM = [sys.executable, str(Path(__file__).with_name("allocator.py"))]
DEVICE_MIB = 8192
FREES_A_STEP, LARGE_BLOCK = 3, 40 * MIB
# Hits a step: how many of the program's two large blocks fit under each cap.
ALONE, UNKNOWN, IN_SHARING = 2, 1, 0

pytestmark = pytest.mark.slow


@pytest.fixture
def start(sim_env, folder, tmp_path):
    def start(*command, **env):
        process = subprocess.Popen(
            command,
            env=sim_env | {"APEX_SIM_MEMORY_MB": str(DEVICE_MIB)} | env,
            cwd=tmp_path,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        stack.enter_context(process)
        stack.callback(process.terminate)
        return process

    with ExitStack() as stack:
        yield start


class Watched:
    def __init__(self, folder):
        self.segment = Segment(wait_until(lambda: segment_paths(folder))[0])
        self.view = np.memmap(self.segment.path, SEGMENT, "r+")[0]

    def __getitem__(self, counter):
        return int(self.view["counters"][counter])

    def hits_a_step(self):
        hits, frees = self["pool_hits"], self["frees"]
        wait_until(lambda: self["frees"] >= frees + 20 * FREES_A_STEP)
        return round(FREES_A_STEP * (self["pool_hits"] - hits) / (self["frees"] - frees))

    def wait_for_hits(self, hits):
        wait_until(lambda: self.hits_a_step() == hits)

    def wait_for_steering(self):
        wait_until(lambda: self.view["plan"]["has_keep_rules"])
        self.wait_for_hits(ALONE)


def _reads_a_ring(process):
    return any(file.path.endswith(".apex") for file in process.open_files())


def finish(job):
    output, errors = job.communicate()
    assert (job.returncode, output) == (0, "correct\n"), errors
    return errors


def test_apex_run_steers_the_pool_and_reports_memory(start, folder, apex_command, tmp_path):
    job = start(*apex_command, "run", "--report", "r.json", "--", *PROGRAM, "--too-much")
    Watched(folder).wait_for_steering()
    summary = finish(job)
    assert "the pool served" in summary and "1,024 GiB was asked for" in summary
    memory = json.loads((tmp_path / "r.json").read_text())["processes"][0]["memory"]
    assert 82 * MIB < memory["peak_bytes"] < 90 * MIB
    assert memory["out_of_memory"]["live_bytes"] == memory["live_bytes"] < 4 * MIB


def test_a_growing_size_is_ready_before_it_is_asked_for(start, folder, apex_command):
    here = Path(__file__).parent
    program = sys.executable, str(here / "leaking.py")
    search_path = os.pathsep.join(map(str, [here.parent, *sys.path]))
    job = start(*apex_command, "run", "--", *program, PYTHONPATH=search_path)
    watched = Watched(folder)
    wait_until(lambda: watched["pool_ahead_hits"] > 50)
    assert watched["pool_ahead_hits"] > 0.9 * watched["pool_ahead"]
    finish(job)


def test_another_process_on_the_device_empties_the_pool(start, folder, apex_command):
    job = start(*apex_command, "run", "--", *PROGRAM)
    watched = Watched(folder)
    watched.wait_for_steering()
    neighbour = start(*PROGRAM)
    watched.wait_for_hits(IN_SHARING)
    finish(neighbour)
    watched.wait_for_steering()
    finish(job)


def test_apex_serve_steers_a_preloaded_process(start, folder, apex_command):
    job = start(*PROGRAM, LD_PRELOAD=str(SHIM))
    watched = Watched(folder)
    watched.wait_for_hits(UNKNOWN)
    start(*apex_command, "serve", "--port", "0")
    watched.wait_for_steering()
    finish(job)


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "slow"])
def test_the_job_outlives_its_oracle_under_the_small_cap(start, folder, apex_command, fate):
    job = start(*apex_command, "run", "--", *PROGRAM)
    watched = Watched(folder)
    watched.wait_for_steering()
    children = psutil.Process(job.pid).children()
    (control_plane,) = [
        each for each in children if each.cmdline() != PROGRAM and _reads_a_ring(each)
    ]
    control_plane.send_signal(fate)
    try:
        watched.wait_for_hits(UNKNOWN)
    finally:
        if fate == signal.SIGSTOP:
            control_plane.resume()
    finish(job)


def test_a_wrong_oracle_changes_no_result_and_stays_under_the_cap(start, folder):
    job = start(*PROGRAM, LD_PRELOAD=str(SHIM))
    watched, random = Watched(folder), np.random.default_rng(0)
    oracle = Oracle(watched.segment, lambda _: Sharing.ALONE)
    plan = watched.view["plan"]
    wait_until(lambda: oracle.follow(watched.segment.read_records()) or plan["has_keep_rules"])
    for round_ in range(12):
        noise = np.frombuffer(random.bytes(PLAN.itemsize), PLAN)[0]
        # At first the keys stay, so that the wrong advice is found.
        for field in ("lifetime", "blocks", "back", "growth", *["key"] * (round_ > 8)):
            plan["rules"][field] = noise["rules"][field]
        plan["rules"]["blocks"] *= round_ % 2
        plan["has_keep_rules"] = plan["has_ahead_rules"] = 2**32 - 1
        plan["heartbeat"] = lib.apex_ticks()
        watched.hits_a_step()
    # The peak includes the block of a free that has not returned yet.
    assert watched["pool_peak_held_bytes"] <= DEVICE_MIB * MIB // 50 + LARGE_BLOCK
    finish(job)


def test_the_oracle_survives_any_records(folder):
    process, random = SyntheticProcess(folder, ["", "cuCtxSynchronize"]), np.random.default_rng(0)
    records = np.frombuffer(bytearray(random.bytes(5000 * RECORD.itemsize)), RECORD)
    records["kind"] = random.choice([Kind.ALLOC, Kind.FREE, Kind.SYNC], len(records))
    records["amount"][::2] %= 5
    records["flags"] |= POOLED
    process.view["counters"]["pool_devices"] = 2**64 - 1
    with np.errstate(all="raise"):
        Oracle(Segment(process.path), lambda _: Sharing.SHARED).follow(records)
    assert (process.view["plan"]["sharing"] == Sharing.SHARED).all()
    process.end()

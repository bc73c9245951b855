"""A long job must not make the shim or the control plane grow."""

import json
import subprocess
from collections import defaultdict
from contextlib import suppress
from statistics import median

import psutil
import pytest

from shim.harness import Build

LAUNCHES = 100_000_000
# A leak of one byte in every twenty launches would show.
SLACK_BYTES = 2 << 20

pytestmark = pytest.mark.slow


def test_memory_stays_flat_over_100_million_launches(apex_command, sim_env, tmp_path):
    report, program = tmp_path / "report.json", Build(tmp_path).program("ring")
    settings = {"APEX_SIM_COSTS": "0", "APEX_SUBMIT": "always", "DEADLOCK_SECONDS": "280"}
    run = psutil.Popen(
        [*apex_command, "run", "--report", report, "--", program, "launches", str(LAUNCHES)],
        env=sim_env | settings,
    )
    resident = defaultdict(list)
    while run.poll() is None:
        with suppress(psutil.Error):
            for child in run.children():
                resident[child.pid].append(child.memory_info().rss)
        with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
            run.wait(0.1)

    counts = json.loads(report.read_text())
    assert counts["launches"] == LAUNCHES + 2
    assert counts["launches_deferred"] > LAUNCHES / 2 and counts["launches_batched"]
    assert counts["processes"][0]["pid"] in resident and len(resident) > 1
    for sizes in resident.values():
        quarter = len(sizes) // 4
        assert median(sizes[-quarter:]) - median(sizes[quarter : 2 * quarter]) < SLACK_BYTES

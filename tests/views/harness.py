"""What the tests of the dashboard and the metrics share."""

import http.client
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from prometheus_client.parser import text_string_to_metric_families

from apex_gpu.model.snapshot import Energy, Gpu, Kernel, Snapshot
from apex_gpu.ring.segment import COUNTERS
from apex_gpu.ring.state import Feature
from control.traces import training

ROOT = Path(__file__).parents[2]
DASHBOARDS = ROOT / "dashboards"
PROGRAM = [sys.executable, str(Path(__file__).with_name("program.py"))]
HOSTILE = '\x1b[2J\x9b[red]x[/]"\\\n}'
HOSTILE_AS_TEXT = r'\x1b[2J\x9b[red]x[/]"\\n}'
ODD_NAME = os.fsdecode(b"\xf8\x95\x1b[2J GPU")
ODD_NAME_AS_TEXT = r"\xf8\x95\x1b[2J GPU"
# A command prefix that leaves room for the simulator's files, and none for a segment.
SMALL_FILES = ("prlimit", f"--fsize={1 << 20}")
GPU = Gpu(
    "GPU-0", 0, True, {}, "A GPU", 350.0, 700.0, 1980 * 10**6, 2619 * 10**6, 2**30, 80 * 2**30,
    61, 0.5, ["sw_power_cap"], 1, 1e6,
)  # fmt: skip


def needs(*programs):
    missing = [each for each in programs if not shutil.which(each)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


def needs_to_run(*command):
    """For namespaces, which a container or an ordinary user may be refused."""
    works = shutil.which(command[0]) and not subprocess.run(command, capture_output=True).returncode
    return pytest.mark.skipif(not works, reason=f"cannot run {' '.join(command)}")


def eventually(probe, seconds=60):
    """Returns the probe's first true result."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return result


def get(url, **headers):
    parts = urlsplit(url)
    with closing(http.client.HTTPConnection(parts.netloc, timeout=30)) as connection:
        connection.request("GET", url.partition(parts.netloc)[2], headers=headers)
        response = connection.getresponse()
        return response.status, response.read()


def announced_url(process):
    return re.search(r"http://\S+", process.stderr.readline())[0]


def samples(body, name):
    families = text_string_to_metric_families(body.decode())
    return [each for family in families for each in family.samples if each.name == name]


def scraped(url, name):
    return samples(get(url)[1], name)


def kernel(name, launches=100, seconds=1.0):
    return Kernel(name, name, launches, 5, seconds)


@cache
def _trained():
    return training(12).analysed(alive_at_end=True)


def process(identity=None, state=None, counters=None, **fields):
    """A live process that trains, with any part replaced."""
    base = _trained()
    usual = {
        "counters": dict.fromkeys(COUNTERS, 0) | base.state.counters | (counters or {}),
        "features": {"submit": Feature("active", ""), "malloc": Feature("disabled", "")},
    }
    return replace(
        base,
        identity=replace(base.identity, **(identity or {})),
        state=replace(base.state, **(usual | (state or {}))),
        **({"energy": Energy(100, 2, 3.5, False)} | fields),
    )


def idle_process():
    return process(state={"ticks": 10**12}, counters={"last_call_ticks": 1})


def snapshot(*processes, gpus=(GPU,), problems=()):
    return Snapshot(time.time(), list(processes), list(gpus), None, [], list(problems))

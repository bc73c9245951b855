"""`apex-dashboard` as a command, attached to a job that already runs on the simulator."""

import json
import os
import re
import shlex
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from views.harness import ROOT, eventually, needs
from views.program import STEP

DASHBOARD = [sys.executable, "-m", "apex_gpu.cli.dashboard"]
# SGR parameters that set a foreground or background colour.
COLOUR = re.compile(r"\x1b\[(?:\d+;)*(?:[34][0-8]|9[0-7]|10[0-7])[;m]")


@pytest.fixture
def job(start_job, folder):
    started = start_job()
    eventually(lambda: list(folder.glob("*.apex")))
    return started


@pytest.fixture
def tmux(sim_env, tmp_path):
    def run(*arguments):
        env = {name: value for name, value in sim_env.items() if name != "NO_COLOR"}
        command = ["tmux", "-u", "-f", os.devnull, "-S", "socket", *arguments]
        return subprocess.check_output(command, env=env, cwd=tmp_path, encoding="utf-8")

    yield run
    run("kill-server")


@needs("tmux")
@pytest.mark.parametrize("setting", ["COLORTERM=truecolor", "NO_COLOR=1"])
@pytest.mark.slow
def test_in_a_real_terminal(job, tmux, setting):
    line = f"{setting} {shlex.join(DASHBOARD)}; echo status $?; exec sleep 300"
    tmux("new-session", "-d", "-x", "80", "-y", "24", line)

    def shows(*texts):
        eventually(lambda: all(text in tmux("capture-pane", "-p") for text in texts))

    shows("SIMULATED", str(job.pid), "matmul", "█", "submit", "Quit")
    assert bool(COLOUR.search(tmux("capture-pane", "-p", "-e"))) == (setting != "NO_COLOR=1")
    tmux("send-keys", "s")
    shows("▼Mean")
    tmux("resize-window", "-x", "140", "-y", "45")
    shows("Mem MHz", "APEX simulated GPU")
    assert job.communicate()[1] == ""
    shows("apex run -- python train.py")
    tmux("send-keys", "q")
    shows("status 0")


@pytest.mark.parametrize("options", [["--once"], []])
def test_once_or_a_pipe_prints_plain_text(job, start, options):
    output, errors = start(*DASHBOARD, "--interval=0.2", *options).communicate()
    assert errors == "" and "\x1b" not in output
    assert all(text in output for text in ("SIMULATED", f"pid {job.pid}", "matmul", "submit"))


def test_json_is_the_report(start_job, start):
    job = start_job("--steps", "5")

    def report():
        found = json.loads(start(*DASHBOARD, "--json", "--interval", "0.1").communicate()[0])
        return found["launches"] == 5 * len(STEP) and found

    found = eventually(report)
    assert found["simulated"] and [each["pid"] for each in found["processes"]] == [job.pid]


@pytest.mark.parametrize("option", ["--interval=0.001", "--interval=nan", "--colour"])
def test_a_bad_option_gets_one_line(start, option):
    child = start(*DASHBOARD, option)
    assert len(child.communicate()[1].splitlines()) == 1 and child.returncode == 2


@pytest.mark.slow
def test_the_picture_is_self_contained(job, start, tmp_path):
    child = start(sys.executable, ROOT / "scripts/dashboard_picture.py", "a.svg", "--seconds", "4")
    assert (child.communicate()[1], child.returncode) == ("", 0)
    svg = (tmp_path / "a.svg").read_text(encoding="utf-8")
    assert re.findall(r"https?://[^\"]*", svg) == ["http://www.w3.org/2000/svg"]
    words = " ".join(ElementTree.fromstring(svg).itertext()).split()
    assert "matmul" in words and os.uname().nodename not in words

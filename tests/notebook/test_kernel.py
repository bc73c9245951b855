"""A real ipykernel, started by Jupyter's own manager, on the simulator."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from jupyter_client.manager import KernelManager

from apex_gpu.bench.synthetic import SyntheticProcess
from apex_gpu.job.notebook.figures import NO_CUDA_YET, NOT_UNDER_APEX
from control.waiting import wait_until

SUMMARY = "import apex_gpu; apex_gpu.summary()"
WORK = "from apex_gpu.job.demo import program; assert program.main({})['correct']"


@pytest.fixture
def kernels(sim_env, tmp_path, monkeypatch):
    """The user's kernels, in a Jupyter of the test's own."""
    for name in ("JUPYTER_DATA_DIR", "JUPYTER_CONFIG_DIR", "IPYTHONDIR"):
        sim_env[name] = str(tmp_path / name)
        monkeypatch.setenv(name, sim_env[name])
    return tmp_path / "JUPYTER_DATA_DIR" / "kernels"


class Notebook:
    def __init__(self, manager):
        self.manager = manager
        self.connect()

    def connect(self):
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(60)

    def execute(self, code, on_output=lambda: None):
        printed = []

        def collect(message):
            if message["msg_type"] == "stream":
                printed.append(message["content"]["text"])
                on_output()

        reply = self.client.execute_interactive(
            code, output_hook=collect, timeout=60, stop_on_error=False
        )
        return reply["content"], "".join(printed)

    def run(self, code):
        reply, printed = self.execute(code)
        assert reply["status"] == "ok", reply
        return printed


@pytest.fixture
def notebook(apex, kernels, sim_env, tmp_path):
    assert apex("kernel", "install", "--simulate", "--disable", "host,pool").returncode == 0
    (tmp_path / "gettext.py").write_text("raise SystemExit('this hid the standard module')")
    manager = KernelManager(kernel_name="apex", transport="ipc", ip=f"{sim_env['APEX_DIR']}/k")
    env = {**sim_env, "LD_LIBRARY_PATH": "", "APEX_SUBMIT": "always"}
    manager.start_kernel(env=env, cwd=tmp_path)
    try:
        opened = Notebook(manager)
        yield opened
        opened.client.stop_channels()
    finally:
        manager.shutdown_kernel(now=True)


def test_an_interrupt_stops_the_cell_and_keeps_the_kernel(notebook):
    assert notebook.run(SUMMARY).strip() == NO_CUDA_YET
    notebook.run(WORK.format(10))
    first = notebook.run(SUMMARY)
    assert "SIMULATED" in first and "410 launches in 1 process" in first and "scale" in first
    assert ", 0.0% deferred" not in first
    assert notebook.run("import os; print(os.environ['APEX_DISABLE'])") == "host,pool\n"

    endless = "program.run(50); print(end='launching', flush=True); program.run(10**9)"
    reply, _ = notebook.execute(endless, notebook.manager.interrupt_kernel)
    assert reply["ename"] == "KeyboardInterrupt"
    before = int(notebook.run(SUMMARY).splitlines()[1].split()[0].replace(",", ""))
    notebook.run(WORK.format(10))
    assert f"{before + 410:,} launches in 1 process" in notebook.run(SUMMARY)


@pytest.mark.parametrize("now", [False, True], ids=["asked", "killed"])
@pytest.mark.slow
def test_a_restart_starts_afresh_and_leaves_nothing(notebook, sim_env, now):
    notebook.run(WORK.format(10))
    old = int(notebook.run("import os; print(os.getpid())"))
    # ipykernel ends with Jupyter only if it is Jupyter's own child.
    assert psutil.Process(old).ppid() == os.getpid()
    assert not psutil.Process(old).children()
    notebook.client.stop_channels()
    notebook.manager.restart_kernel(now=now)
    notebook.connect()
    wait_until(lambda: not psutil.pid_exists(old))
    notebook.run(WORK.format(5))
    assert "205 launches in 1 process" in notebook.run(SUMMARY)
    assert len(list(Path(sim_env["APEX_DIR"]).glob("*/*.apex"))) == 1


def test_installing_again_replaces_only_a_kernel_of_apex(apex, kernels, tmp_path):
    for shown in ("first", "second"):
        apex("kernel", "install", "--prefix", "env", "--display-name", shown)
        spec = tmp_path / "env/share/jupyter/kernels/apex/kernel.json"
        assert json.loads(spec.read_text())["display_name"] == shown
    theirs = kernels / "apex" / "kernel.json"
    theirs.parent.mkdir(parents=True)
    theirs.write_text("{}")
    assert "choose another --name" in apex("kernel", "install").stderr
    assert theirs.read_text() == "{}"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--name", ".."], "--name takes"),
        (["--name", "python3"], "not APEX's"),
        (["--enable", "turbo"], "unknown feature"),
        (["--python", "no/python"], "not found"),
        (["--python", "true"], "is it a Python?"),
        (["--python", "./bare"], "has no ipykernel"),
        (["--prefix", "bare/below"], "cannot register"),
    ],
)
def test_bad_input_is_one_line_and_installs_nothing(apex, kernels, tmp_path, options, expected):
    (tmp_path / "bare").write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')
    (tmp_path / "bare").chmod(0o755)
    done = apex("kernel", "install", *options)
    assert done.returncode and expected in done.stderr and done.stderr.count("\n") == 1
    assert not kernels.exists()


def test_a_summary_under_apex_run_leaves_out_strangers_and_the_run_intact(apex, folder):
    strangers = [SyntheticProcess(folder, [""], pid=os.getpid())]
    strangers[0].view["counters"]["launches"] = 7
    done = apex("run", "--", sys.executable, "-c", f"{WORK.format(5)}; {SUMMARY}; program.run(5)")
    assert "205 launches in 1 process" in done.stdout
    assert "410 launches in 1 process" in done.stderr


def test_a_summary_without_apex_says_how_to_start(sim_env):
    printed = subprocess.check_output([sys.executable, "-c", SUMMARY], env=sim_env, text=True)
    assert printed.strip() == NOT_UNDER_APEX


def test_importing_the_package_imports_nothing_else():
    code = "import sys; old = {*sys.modules}; import apex_gpu; print(*{*sys.modules} - old)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "apex_gpu\n"


def test_a_kernel_that_0_2_0_installed_has_todays_command(apex, kernels):
    apex("kernel", "install")
    start = (
        "import sys; sys.path = [*filter(None, sys.path)]; import runpy; "
        "runpy.run_module(sys.argv.pop(1), run_name='__main__', alter_sys=True)"
    )
    launcher = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    stored = [sys.executable, "-c", start, "apex_gpu", "kernel", "start", "--", *launcher]
    assert json.loads((kernels / "apex" / "kernel.json").read_text())["argv"] == stored

"""`apex run` must leave a command's input, output, signals and exit status its own."""

import json
import os
import pty
import select
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from control.waiting import wait_until

# Names each signal as it comes. SIGUSR2 ends it, and travels the same way as those before it.
LISTENER = """
import os, signal, sys
names = "INT TERM USR1 USR2 HUP QUIT SEGV PIPE WINCH TTIN TTOU".split() + sys.argv[1:]
watched = {getattr(signal, "SIG" + name) for name in names}
signal.pthread_sigmask(signal.SIG_BLOCK, watched)
print("ready", os.getpid(), flush=True)
while (number := signal.sigwait(watched)) != signal.SIGUSR2:
    print("got", number.name, flush=True)
"""
LISTEN = [sys.executable, "-c", LISTENER, "TSTP"]


def helpers_of(supervisor, job_pid):
    """The control plane and the probe, once both are there."""

    def both():
        others = [each for each in supervisor.children() if each.pid != job_pid]
        return len(others) == 2 and others[1].name() == "sh" and others

    return wait_until(both)


@pytest.fixture
def listener(apex_command, sim_env, tmp_path):
    command = [*apex_command, "run", "--report", tmp_path / "report.json", "--", *LISTEN]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with psutil.Popen(command, env=sim_env, start_new_session=True, **pipes) as supervisor:
        job = psutil.Process(int(supervisor.stdout.readline().split()[1]))
        yield supervisor, job, *helpers_of(supervisor, job.pid)
        with suppress(ProcessLookupError):
            os.killpg(supervisor.pid, signal.SIGKILL)


def test_streams_and_status_are_the_commands_own(apex):
    done = apex("run", "--quiet", "--", "sh", "-c", "cat; echo oops >&2; exit 7", input="text\n")
    assert (done.returncode, done.stdout, done.stderr) == (7, "text\n", "oops\n")


def test_options_after_the_command_are_the_commands(apex):
    assert apex("run", "echo", "--report", "--help", "").stdout == "--report --help \n"


@pytest.mark.parametrize(
    "number", [signal.SIGSEGV, signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGPIPE, 32]
)
def test_death_by_signal_is_seen_as_such(apex, number):
    command = ["sh", "-c", f"ulimit -c 0; kill -{number:d} $$"]
    # A job that `make` starts ignores 32, which glibc lets nobody change.
    assert apex("run", "--", *command).returncode == subprocess.call(command)


@pytest.mark.parametrize("target", ["apex", "group", "every process"])
@pytest.mark.parametrize("name", ["INT", "TERM", "USR1", "HUP", "QUIT", "SEGV", "PIPE", "WINCH"])
def test_a_signal_reaches_the_job_exactly_once(listener, target, name):
    supervisor, number = listener[0], signal.Signals[f"SIG{name}"]
    if target == "group":
        os.killpg(supervisor.pid, number)
    elif target == "apex":
        supervisor.send_signal(number)
    else:
        for process in reversed(listener):
            process.send_signal(number)
    assert supervisor.stdout.readline() == f"got {number.name}\n"
    # A duplicate would be sent before the probe is replaced, or at the latest before this.
    wait_until(lambda: not listener[3].is_running())
    supervisor.send_signal(signal.SIGUSR2)
    assert (supervisor.stdout.read(), supervisor.wait()) == ("", 0)


def test_killing_the_control_plane_costs_the_job_nothing(listener):
    supervisor, _, control_plane, probe = listener
    control_plane.kill()
    probe.kill()
    wait_until(lambda: not control_plane.is_running())
    supervisor.send_signal(signal.SIGUSR1)
    assert supervisor.stdout.readline() == "got SIGUSR1\n"
    supervisor.send_signal(signal.SIGUSR2)
    assert supervisor.wait() == 0
    assert "no summary" in supervisor.stderr.read()


@pytest.mark.parametrize("name", ["TTIN", "TTOU", "TSTP"])
def test_a_stop_signal_that_the_job_handles_stops_nothing(listener, name):
    """Gunicorn changes its number of workers on two of these."""
    supervisor = listener[0]
    supervisor.send_signal(signal.Signals[f"SIG{name}"])
    assert supervisor.stdout.readline() == f"got SIG{name}\n"
    supervisor.send_signal(signal.SIGUSR2)
    assert supervisor.wait(60) == 0


class Terminal:
    """An interactive shell on a pseudo-terminal."""

    def __init__(self, env):
        self.pid, self.file = pty.fork()
        if self.pid == 0:
            os.execvpe("bash", ["bash", "--norc", "-i"], {**env, "PS1": "", "HISTFILE": ""})
        self.unread = ""

    def ask(self, keys, expected):
        """Types, and returns what is printed up to the expected text."""
        os.write(self.file, keys.encode())
        while expected not in self.unread:
            assert select.select([self.file], [], [], 60)[0], self.unread
            self.unread += os.read(self.file, 4096).decode(errors="replace")
        before, _, self.unread = self.unread.partition(expected)
        return before


@pytest.fixture
def terminal(sim_env):
    shell = Terminal({**sim_env, "PYTHON": sys.executable, "LISTENER": LISTENER})
    yield shell
    for process in psutil.Process(shell.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    os.kill(shell.pid, signal.SIGKILL)
    os.waitpid(shell.pid, 0)
    os.close(shell.file)


@pytest.mark.parametrize("wrapper", ["", '"$PYTHON" -m apex_gpu run'], ids=["alone", "nested"])
def test_keys_on_a_terminal(terminal, wrapper):
    terminal.ask(f'{wrapper} "$PYTHON" -m apex_gpu run -q -- "$PYTHON" -c "$LISTENER"\n', "ready ")
    job = psutil.Process(int(terminal.ask("", "\r\n")))
    (supervisor,) = psutil.Process(terminal.pid).children()
    terminal.ask("\x03", "got SIGINT")
    assert "got" not in terminal.ask("\x1a", "Stopped")
    assert job.status() == psutil.STATUS_STOPPED
    terminal.ask("fg\n", "LISTENER")
    wait_until(lambda: job.status() != psutil.STATUS_STOPPED)
    assert "got" not in terminal.ask("\x1c", "got SIGQUIT")
    supervisor.send_signal(signal.SIGUSR2)
    assert "got" not in terminal.ask("echo status=$?\n", "status=0")


def test_pdb_works(terminal):
    terminal.ask('"$PYTHON" -m apex_gpu run -- "$PYTHON" -c "breakpoint(); exit(3)"\n', "(Pdb)")
    terminal.ask("p 6 * 7\n", "42")
    terminal.ask("c\n", "no CUDA process")
    terminal.ask("echo status=$?\n", "status=3")


def test_as_pid_1(apex_command, sim_env):
    unshare = ["unshare", "--pid", "--fork", "--mount-proc"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("cannot make a pid namespace here")
    # The orphan must be reaped, and the signal passed on.
    script = """
        orphan=$(sh -c 'true & echo $!'); while [ -e /proc/$orphan ]; do sleep 0.01; done
        echo $PPID; sh -c 'kill -TERM 1'; while :; do sleep 0.01; done
    """
    command = [*unshare, *apex_command, "run", "-q", "--", "sh", "-c", script]
    done = subprocess.run(command, env=sim_env, capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.returncode) == ("1\n", 128 + signal.SIGTERM)


def test_a_script_without_an_interpreter_line(apex, tmp_path):
    (tmp_path / "script").write_text('echo "ran $1"')
    (tmp_path / "script").chmod(0o755)
    assert apex("run", "./script", "a b").stdout == "ran a b\n"


@pytest.mark.parametrize(
    ("arguments", "env", "status", "message"),
    [
        (["--", "no-such-program"], {}, 127, "command not found"),
        (["--", "/etc/passwd"], {}, 126, "not an executable"),
        ([], {}, 2, "no command"),
        (["--frobnicate", "touch", "ran"], {}, 2, "--frobnicate"),
        (["--disable", "submit,sbumit", "touch", "ran"], {}, 1, "unknown feature 'sbumit'"),
        (["touch", "ran"], {"APEX_ENABLE": "all"}, 1, "APEX_ENABLE: unknown feature"),
        (["--report", "no/such/folder.json", "touch", "ran"], {}, 1, "cannot write the report"),
        (["--report", ".", "touch", "ran"], {}, 1, "cannot write the report"),
        (["--record", "/dev/null/folder", "touch", "ran"], {}, 1, "cannot record"),
        (["--enable", "malloc", "touch", "ran"], {"APEX_MIMALLOC": "gone.so"}, 1, "gone.so"),
    ],
)
def test_bad_input_gets_one_line_before_the_job(apex, tmp_path, arguments, env, status, message):
    done = apex("run", *arguments, env=env)
    assert (done.returncode, done.stderr.count("\n")) == (status, 1) and message in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_program_that_cannot_start_gets_one_line_and_leaves_nothing(apex, folder, tmp_path):
    (tmp_path / "script").write_text("#!/no/such/interpreter")
    (tmp_path / "script").chmod(0o755)
    for command in (["run"], ["kernel", "start"]):
        done = apex(*command, "./script")
        assert done.stderr == "apex: ./script: cannot start: No such file or directory\n"
        assert (done.returncode, list(folder.iterdir())) == (127, [])


def test_an_unusable_runtime_folder_does_not_stop_the_job(apex):
    done = apex("run", "echo", "ran", env={"APEX_DIR": "/dev/null"})
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (0, "ran\n", 1)


def test_a_full_stderr_does_not_stop_the_job(apex_command, sim_env):
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [*apex_command, "run", "echo", "ran"],
            env=sim_env | {"APEX_DIR": "/dev/null"},
            stdout=subprocess.PIPE,
            stderr=full,
        )
    assert (done.returncode, done.stdout) == (0, b"ran\n")


def test_without_a_driver_one_line_says_so(apex, tmp_path):
    (tmp_path / "libcuda.so.1").touch()  # hides a real one
    done = apex("run", "echo", "ran", env={"LD_LIBRARY_PATH": str(tmp_path)})
    assert (done.stdout, done.stderr.count("\n")) == ("ran\n", 1)
    assert "no NVIDIA driver" in done.stderr


def test_report_paths_are_expanded(apex, tmp_path):
    apex("run", "--report", "%h-%r-%j-%%.json", "true", env={"RANK": "3", "SLURM_JOB_ID": "a/b"})
    report = json.loads((tmp_path / f"{os.uname().nodename}-3-a_b-%.json").read_text())
    assert (report["launches"], report["processes"], report["format_version"]) == (0, [], 1)


def test_concurrent_runs_keep_both_reports(apex, listener, tmp_path):
    assert "report-2.json" in apex("run", "--report", "report.json", "false").stderr
    listener[0].send_signal(signal.SIGUSR2)
    listener[0].wait()
    reports = [
        json.loads((tmp_path / name).read_text()) for name in ("report.json", "report-2.json")
    ]
    assert [report["exit_status"] for report in reports] == [0, 1]


def test_an_old_report_stays_until_the_new_one_is_ready(apex, tmp_path):
    (tmp_path / "report.json").write_text("old" * 1000)
    assert apex("run", "--report", "report.json", "cat", "report.json").stdout == "old" * 1000
    assert json.loads((tmp_path / "report.json").read_text())["exit_status"] == 0


def test_a_report_to_stdout_follows_the_log(apex_command, sim_env, tmp_path):
    with (tmp_path / "log").open("w") as log:
        command = [*apex_command, "run", "-q", "--report", "/dev/stdout", "echo", "first"]
        subprocess.run(command, env=sim_env, stdout=log, check=True)
    first, report = (tmp_path / "log").read_text().split("\n", 1)
    assert (first, json.loads(report)["launches"]) == ("first", 0)


@pytest.mark.parametrize(
    "arguments", [["--help"], ["run", "--quiet", "--report", "no/where", "true"]]
)
def test_nothing_heavy_is_imported_before_a_job(apex, arguments):
    lines = apex(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr.splitlines()
    imported = {line.split("|")[-1].strip() for line in lines}
    assert "click" in imported
    assert imported.isdisjoint(
        {"numpy", "rich", "pynvml", "psutil", "textual", "prometheus_client"}
    )

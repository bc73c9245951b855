"""A job must start with all that it would have started with, had its caller run it directly."""

import os
import re
import resource
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from apex_gpu.job.loader import loadable
from apex_gpu.own_python import apex_command
from apex_gpu.paths import SHIM

CATCHABLE = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
# `cat` changes no signal, as Python, a shell and `grep` do.
STATUS = ["cat", "/proc/self/status"]
STATE = """
import os, resource, signal
print(os.nice(0), os.umask(0), os.getcwd(), os.sched_getaffinity(0), os.sched_getscheduler(0))
print([resource.getrlimit(each) for each in range(16)], sorted(os.listdir("/proc/self/fd")))
for timer in signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF:
    print([round(seconds, -3) for seconds in signal.getitimer(timer)])
"""


def signals_in(status):
    lines = re.findall(r"^(?:Sig(?:Blk|Ign|Pnd)|ShdPnd):.*", status, re.MULTILINE)
    assert lines
    return lines


def with_signals(ignored=(), blocked=(), pending=()):
    def prepare():
        signal.pthread_sigmask(signal.SIG_SETMASK, [*blocked, *pending])
        for number in CATCHABLE:
            signal.signal(number, signal.SIG_IGN if number in ignored else signal.SIG_DFL)
        for number in pending:
            os.kill(os.getpid(), number)

    return prepare


@pytest.fixture
def output(sim_env, tmp_path):
    def run(*command, **options):
        options = {"env": sim_env, "cwd": tmp_path, "input": "", **options}
        return subprocess.check_output(
            command, text=True, errors="surrogateescape", timeout=120, **options
        )

    return run


@pytest.fixture(params=["script", "module"])
def launcher(request, apex_script):
    return [apex_script] if request.param == "script" else apex_command()


# /bin/sh changes SIGCHLD before the script's first line, so the next test has that one.
ALL_BUT_CHILD = CATCHABLE - {signal.SIGCHLD}
SIGNAL_STATES = {
    "default": with_signals(),
    "pipe ignored": with_signals(ignored=[signal.SIGPIPE]),
    "file size ignored": with_signals(ignored=[signal.SIGXFSZ]),
    "all ignored": with_signals(ignored=ALL_BUT_CHILD),
    "all blocked": with_signals(blocked=ALL_BUT_CHILD),
    "pending": with_signals(pending=[signal.SIGUSR1, signal.SIGRTMIN]),
}


@pytest.mark.parametrize("start", ["run -q", "kernel start"])
@pytest.mark.parametrize("state", SIGNAL_STATES)
def test_all_signals(output, apex_script, sim_env, start, state):
    options = {"preexec_fn": SIGNAL_STATES[state], "env": sim_env | {"PYTHONFAULTHANDLER": "1"}}
    seen = output(apex_script, *start.split(), *STATUS, **options)
    assert signals_in(seen) == signals_in(output(*STATUS, **options))


@pytest.mark.parametrize("start", ["run -q", "kernel start"])
@pytest.mark.parametrize("ignored", [(), CATCHABLE - {signal.SIGPIPE, signal.SIGXFSZ}])
def test_all_signals_from_python_without_the_script(output, start, ignored):
    """Jupyter starts its kernels in this way."""
    options = {"preexec_fn": with_signals(ignored, blocked=[signal.SIGUSR1, signal.SIGCHLD])}
    seen = output(*apex_command(*start.split(), *STATUS), **options)
    assert signals_in(seen) == signals_in(output(*STATUS, **options))


def test_a_daemon_that_ignores_its_children_passes_that_on(output, apex_script):
    daemon = [
        sys.executable,
        "-c",
        "import signal, subprocess, sys\n"
        "signal.signal(signal.SIGCHLD, signal.SIG_IGN)\n"
        "subprocess.run(sys.argv[1:])",
    ]
    seen = output(*daemon, apex_script, "run", "-q", *STATUS)
    assert signals_in(seen) == signals_in(output(*daemon, *STATUS))
    assert signals_in(seen) != signals_in(output(*STATUS))


@pytest.mark.parametrize("trap", [":", "trap '' PIPE", "trap '' PIPE XFSZ"])
@pytest.mark.parametrize("between", ["", "timeout 100"])
def test_all_signals_from_a_shell_script(output, launcher, tmp_path, trap, between):
    (tmp_path / "job").write_text(f'#!/bin/bash\n{trap}; {between} "$@"; exit')
    (tmp_path / "job").chmod(0o755)
    seen = output("./job", *launcher, "run", "-q", *STATUS)
    assert signals_in(seen) == signals_in(output("./job", *STATUS))


@pytest.mark.parametrize("state", ["default", "pipe ignored", "file size ignored"])
def test_all_signals_on_both_sides_of_compare(output, apex_script, tmp_path, state):
    job = ["sh", "-c", f"exec {shlex.join(STATUS)} >> log"]
    output(*job, preexec_fn=SIGNAL_STATES[state])
    plain = signals_in((tmp_path / "log").read_text())
    output(apex_script, "compare", "-n2", "--warm-up=0", *job, preexec_fn=SIGNAL_STATES[state])
    assert signals_in((tmp_path / "log").read_text()) == 5 * plain


def test_timers_limits_priority_and_descriptors(output, launcher):
    def prepare():
        for timer in signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF:
            signal.setitimer(timer, 5000, 7000)
        resource.setrlimit(resource.RLIMIT_NOFILE, (300, 400))
        os.nice(1)
        os.umask(0o027)
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        for descriptor in (3, 9, 10, 255):
            os.dup2(0, descriptor)

    job, options = [sys.executable, "-c", STATE], {"preexec_fn": prepare, "close_fds": False}
    plain = output(*job, **options)
    assert "[5000.0, 7000.0]" in plain and "'255'" in plain
    assert output(*launcher, "run", "-q", "--report", "report.json", *job, **options) == plain


ENVIRONMENTS = {
    "bare": {},
    "what shells change": {
        **{"PWD": "/nowhere", "OLDPWD": "/nowhere", "SHLVL": "7", "_": "x", "IFS": "A", "PS1": "$"},
        **{"OPTIND": "4", "PPID": "1", "a.b-c": "", "BASH_FUNC_module%%": "() { :\n}"},
        **{"ODD": "a=b\nc\udcff *", "apex_count": "3", "PATH": "/nowhere"},
    },
    "the user's tunables": {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=3"},
    "large": {f"LARGE{index}": "x" * 100_000 for index in range(3)},
}


@pytest.mark.parametrize("start", ["run -q", "kernel start"])
@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_only_the_documented_variables_are_added(output, launcher, sim_env, start, name):
    base = {**ENVIRONMENTS[name], "APEX_DIR": sim_env["APEX_DIR"]}
    printed = output(*launcher, *start.split(), shutil.which("env"), "-0", env=base)
    seen = [tuple(entry.split("=", 1)) for entry in printed.split("\0") if entry]
    assert seen[: len(base)] == list(base.items())
    added = dict(seen[len(base) :])
    assert start != "run -q" or added.pop("APEX_RUN").isalnum()
    assert added == {"LD_PRELOAD": loadable(SHIM), "ASAN_OPTIONS": "verify_asan_link_order=0"}


def test_variables_that_name_the_started_process_name_the_job(output, launcher):
    caller = ["sh", "-c", 'LISTEN_PID=$$ WATCHDOG_PID=1 exec "$@"', "sh"]
    job = ["sh", "-c", "echo $$ $LISTEN_PID $WATCHDOG_PID"]
    pid, *named = output(*caller, *launcher, "run", "-q", *job).split()
    assert named == [pid, "1"]


@pytest.mark.parametrize("shell", ["/bin/sh", "bash --posix"])
@pytest.mark.parametrize("path", ["my links/second", "second", "apex"])
def test_the_script_through_links_and_in_each_shell(output, apex_script, tmp_path, shell, path):
    """pipx links to it from another folder, and /bin/sh is bash on Fedora."""
    (tmp_path / "my links").mkdir()
    (tmp_path / "my links/first").symlink_to(apex_script)
    (tmp_path / "my links/second").symlink_to("first")
    (tmp_path / "second").symlink_to("my links/first")
    folder = Path(apex_script).parent if path == "apex" else tmp_path
    options = {"cwd": folder, "preexec_fn": SIGNAL_STATES["pipe ignored"]}
    seen = output(*shell.split(), path, "run", "-q", *STATUS, **options)
    assert signals_in(seen) == signals_in(output(*STATUS, **options))

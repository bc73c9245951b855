"""Whoever is at the other end of a job's descriptor must see the job close it."""

import fcntl
import json
import os
import select
import subprocess

import psutil
import pytest

from control.waiting import wait_until

PIPES = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)


def reaches_its_end(pipe):
    return select.select([pipe], [], [], 30)[0] and pipe.read() == b""


@pytest.mark.parametrize("options", [[], ["--report=report.json", "--metrics-port=0"]])
def test_a_reader_sees_the_job_close_its_pipes(apex_script, sim_env, tmp_path, options):
    reader, writer = os.pipe()
    job = ["bash", "-c", f"exec >&- {writer}>&-; read line"]
    command = [apex_script, "run", *options, *job]
    with (
        subprocess.Popen(command, env=sim_env, cwd=tmp_path, pass_fds=[writer], **PIPES) as run,
        open(reader, "rb") as extra,
    ):
        os.close(writer)
        assert reaches_its_end(extra) and reaches_its_end(run.stdout)
        assert run.poll() is None
        assert b"no CUDA process" in run.communicate()[1]


def test_with_nothing_to_say_apex_holds_no_stream(apex_script, sim_env):
    command = [apex_script, "run", "-q", "sh", "-c", "exec <&- >&- 2>&-; exec sleep 100"]
    with subprocess.Popen(command, env=sim_env, bufsize=0, **PIPES) as run:
        try:
            assert reaches_its_end(run.stdout) and reaches_its_end(run.stderr)
            with pytest.raises(BrokenPipeError):
                run.stdin.write(b"x")
            assert run.poll() is None
        finally:
            run.terminate()


def test_a_quiet_run_still_says_that_its_report_failed(apex):
    assert "cannot write the report" in apex("run", "-q", "--report=/dev/full", "true").stderr


@pytest.mark.parametrize(
    ("lock", "script", "stays_locked"),
    [(fcntl.flock, "exec 70>&-", False), (fcntl.lockf, ":", True)],
    ids=["flock that the job drops", "fcntl lock that it keeps"],
)
def test_a_lock_taken_before_the_exec(apex_script, sim_env, tmp_path, lock, script, stays_locked):
    def take():
        descriptor = os.open(tmp_path / "lock", os.O_RDWR | os.O_CREAT)
        os.dup2(descriptor, 70)
        os.close(descriptor)
        lock(70, fcntl.LOCK_EX)

    command = [apex_script, "run", "-q", "bash", "-c", f"{script}; echo; read line"]
    with psutil.Popen(command, env=sim_env, preexec_fn=take, close_fds=False, **PIPES) as run:
        run.stdout.readline()
        wait_until(lambda: len(run.children()) == 3)
        with open(tmp_path / "lock", "w") as file:
            try:
                lock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                assert stays_locked
            else:
                assert not stays_locked


@pytest.mark.parametrize("stream", [0, 1, 2])
def test_a_closed_stream_stays_closed_and_costs_no_report(apex_script, sim_env, tmp_path, stream):
    job = ["sh", "-c", f"test ! -e /proc/$$/fd/{stream}"]
    command = [apex_script, "run", "--report", "report.json", *job]
    subprocess.run(command, env=sim_env, cwd=tmp_path, preexec_fn=lambda: os.close(stream))
    assert json.loads((tmp_path / "report.json").read_text())["exit_status"] == 0

"""What new users get wrong, and places where the commands must work all the same."""

import os
import pty
import subprocess
from pathlib import Path

import pytest

from apex_gpu import own_python

RECORDING = Path(__file__).with_name("first-version.apexrec")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rnu"], "did you mean `apex run`?"),
        (["dashboard"], "did you mean `apex-dashboard`?"),
        (["train.py", "a b"], "`apex run -- python train.py 'a b'`"),
        (["true", "--epochs", "1"], "`apex run -- true --epochs 1`"),
        (["\udcff\x1b[2J"], r"no command '\udcff\x1b[2J'; `apex --help` lists them"),
        (["completion"], "bash, zsh, fish"),
        (["report", RECORDING, "--skip", "5"], "--skip needs --perfetto"),
        (["bench", "width", "--only", "rnu"], "no command is called 'rnu'"),
    ],
)
def test_a_mistake_gets_one_line(apex, arguments, message):
    done = apex(*arguments)
    assert done.returncode and not done.stdout
    assert message in done.stderr and done.stderr.count("\n") == 1


def test_a_recording_of_any_name_is_not_overwritten(apex, tmp_path):
    (tmp_path / "saved").write_bytes(RECORDING.read_bytes())
    assert apex("report", "saved", "--perfetto", "saved").returncode == 1
    assert (tmp_path / "saved").read_bytes() == RECORDING.read_bytes()


def test_a_locale_without_our_characters_gets_escapes(apex):
    done = apex("report", RECORDING, env={"PYTHONIOENCODING": "koi8-r"})
    assert done.returncode == 0 and r"\xb5s" in done.stdout


def test_a_posix_class_in_a_pattern_gets_one_line(apex):
    first, second, *_ = apex("compare", "-n2", "--match", "[[:digit:]]", "true").stderr.split("\n")
    assert "Python's syntax" in first and "runs your command" in second


def test_a_dumb_terminal_gets_plain_text(sim_env):
    screen, terminal = pty.openpty()
    command = own_python.module_command("apex_gpu.cli.dashboard", "--interval=0.1")
    env = {**sim_env, "TERM": "dumb"}
    subprocess.run(command, env=env, stdin=terminal, stdout=terminal, check=True, timeout=60)
    assert os.read(screen, 1 << 16).startswith(b"APEX  0 processes")
    os.close(screen)
    os.close(terminal)


def test_a_closed_pipe_ends_a_command_quietly(apex_command):
    command = [*apex_command, "report", RECORDING]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdout.close()
        assert child.stderr.read() == b""


def test_the_jobs_blas_keeps_its_threads(apex):
    job, env = ["sh", "-c", '[ "$OPENBLAS_NUM_THREADS" = 7 ]'], {"OPENBLAS_NUM_THREADS": "7"}
    assert apex("run", *job, env=env).returncode == 0
    assert apex("compare", "-n2", *job, env=env).returncode == 0


@pytest.mark.parametrize("arguments", [["doctor"], ["compare", "-n2", "true"]])
def test_the_users_files_do_not_hide_modules(arguments, sim_env, tmp_path):
    for name in ("random", "json", "click", "cuda"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    # Such a folder would also be misread as a pattern for a path.
    (scratch := tmp_path / "100%h").mkdir()
    env = {**sim_env, "TMPDIR": str(scratch)}
    subprocess.run(own_python.apex_command(*arguments), env=env, cwd=tmp_path, check=True)


def test_a_refused_benchmark_leaves_no_file(apex, tmp_path):
    assert apex("bench", "programs", "--only", "rnu", "--json", "results.json").returncode
    assert not (tmp_path / "results.json").exists()

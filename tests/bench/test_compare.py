import json
import os
import pty
import signal
import subprocess
import sys
import time

import psutil
import pytest

from apex_gpu.paths import SHIM

DEMO = [sys.executable, "-m", "apex_gpu.job.demo.program"]
SIDE = "${APEX_RUN:+apex}"


@pytest.fixture
def compare(apex_command, sim_env, tmp_path):
    def run(*arguments, **env):
        done = subprocess.run(
            [*apex_command, "compare", "-n2", "--warm-up=0", *arguments],
            env={**sim_env, **env},
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run


def shell(script):
    return ["--", "sh", "-c", script]


def test_it_says_first_how_often_it_runs_and_takes_turns(compare, tmp_path):
    done = compare("--warm-up=1", *shell(f"echo run{SIDE} >> order; echo fixed"))
    assert done.returncode == 0
    assert "runs your command 5 times" in done.stderr.splitlines()[0]
    assert (tmp_path / "order").read_text().split() == ["run", "run", "runapex", "runapex", "run"]
    assert "the same in every run (1 line compared)" in done.stdout
    assert "APEX saw no CUDA process" in done.stdout


@pytest.mark.slow
def test_a_cuda_job_gets_every_figure(compare):
    job = shell(f"{' '.join(DEMO)} 100; sleep 0.5")
    options = ["--simulate", "--json", "--match", r'"values": (\[.*\])']
    done = compare(*options, *job, APEX_SUBMIT="always", LD_LIBRARY_PATH="")
    result = json.loads(done.stdout)
    assert (result["format_version"], result["simulated"], result["rounds"]) == (1, True, 2)
    assert result["output"]["kind"] == "same" and result["output"]["plain_runs_agree"]
    assert result["launches"] == 2 * 4100 and result["launches_deferred"] > 4100
    metrics = result["metrics"]
    assert list(metrics) == ["wall_seconds", "gpu_joules", "cpu_seconds", "peak_host_bytes"]
    for metric in metrics.values():
        assert metric["ratio"]["low"] <= metric["ratio"]["mean"] <= metric["ratio"]["high"]
        assert len(metric["plain_samples"]) == 2 and min(metric["apex_samples"]) > 0
    watts = metrics["gpu_joules"]["plain"]["mean"] / metrics["wall_seconds"]["plain"]["mean"]
    assert 30 < watts < 700


@pytest.mark.slow
def test_memory_and_cpu_time_are_those_of_the_jobs_children(compare):
    child = "import time\ndata = b'x' * (300 << 20)\nwhile time.process_time() < 0.3: pass"
    done = compare("--json", *shell(f'{sys.executable} -c "{child}"; true'))
    metrics = json.loads(done.stdout)["metrics"]
    assert 300 << 20 < metrics["peak_host_bytes"]["plain"]["mean"] < 350 << 20
    assert metrics["cpu_seconds"]["plain"]["mean"] >= 0.29


@pytest.mark.parametrize(
    ("options", "script", "kind"),
    [
        ([], f"echo loss{SIDE}", "differs"),
        ([], f'echo a; [ -z "{SIDE}" ] || echo b', "differs"),
        ([], "echo $$ loss=1", "unrepeatable"),
        ([], "echo only >&2", "nothing compared"),
        ([], r"printf '\377\0no newline'", "same"),
        (["--match", r"loss=\S+"], "echo $$ loss=1", "same"),
        (["--match", r"\d+ loss=(\S+)$"], "echo $$ loss=1 >&2", "same"),
        (["--match", r"loss=\S+"], f"echo $$ loss=1{SIDE} >&2", "differs"),
        (["--match", "z*"], "echo loss=1", "nothing compared"),
        (["--match-file", "weights"], "echo $$; echo 1 > weights", "same"),
        (["--match-file", "weights"], f"echo 1{SIDE} > weights", "differs"),
        (["--match-file", "weights"], f'[ -n "{SIDE}" ] || echo 1 > weights', "differs"),
        (["--match-file", "weights"], ": > weights", "nothing compared"),
        (["--match-file", "stale"], "echo 1", "nothing compared"),
    ],
)
def test_output_verdicts(compare, tmp_path, options, script, kind):
    (tmp_path / "stale").write_text("from last week")
    done = compare("--json", *options, *shell(script))
    assert json.loads(done.stdout)["output"]["kind"] == kind
    assert done.returncode == (kind == "differs")
    assert (tmp_path / "stale").read_text() == "from last week"


def test_the_first_difference_is_shown_as_text(compare):
    done = compare(*shell(rf'echo same; printf "%0200d\033[2J[bold]\377 loss{SIDE}\n" 0'))
    assert "first in stdout, compared line 2" in done.stdout
    assert r"\x1b[2J[bold]\udcff lossapex" in done.stdout and "\x1b" not in done.stdout


@pytest.mark.parametrize(
    ("script", "message", "runs"),
    [
        ("echo no data >&2; exit 3", "exited with 3 in a plain run: no data", 1),
        (f'[ -z "{SIDE}" ] || kill -SEGV $$', "was killed by signal 11 under APEX", 2),
    ],
)
def test_a_failing_run_ends_the_comparison(compare, tmp_path, script, message, runs):
    done = compare(*shell(f"echo >> runs; {script}"))
    assert done.returncode == 1 and message in done.stderr.splitlines()[-1]
    assert len((tmp_path / "runs").read_text()) == runs


def test_an_interrupt_stops_the_job_and_keeps_finished_rounds(apex_command, sim_env, tmp_path):
    script = "echo >> runs; [ $(wc -l < runs) -lt 5 ] || { echo $$ > p; mv p pid; exec sleep 600; }"
    process = subprocess.Popen(
        [*apex_command, "compare", "-n9", "--warm-up=0", "--json", *shell(script)],
        env=sim_env,
        cwd=tmp_path,
        stdout=subprocess.PIPE,
    )
    while not (tmp_path / "pid").exists():
        assert process.poll() is None
        time.sleep(0.02)
    process.send_signal(signal.SIGTERM)
    assert json.loads(process.communicate()[0])["rounds"] == 2
    assert process.returncode == 130
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


@pytest.mark.slow
def test_steps_stop_a_job_that_would_run_on(compare):
    job = shell(f"echo started; exec {' '.join(DEMO)} 1000000000")
    done = compare("--json", "--steps", "20", *job)
    result = json.loads(done.stdout)
    assert (result["steps"], result["output"]["kind"]) == (20, "same")
    assert min(result["metrics"]["step_seconds"]["apex_samples"]) > 0
    assert min(result["metrics"]["peak_host_bytes"]["plain_samples"]) > 30e6
    assert "wall_seconds" not in result["metrics"]


@pytest.mark.slow
def test_runs_that_end_before_their_steps_are_compared_to_their_ends(compare):
    job = shell(f'{" ".join(DEMO)} 50 >&2; echo same; [ -z "$APEX_OBSERVE" ] || echo more')
    done = compare("--steps", "1000", *job)
    assert "DIFFERS" in done.stdout and "--observe" in done.stdout


def test_a_terminal_gets_a_progress_bar(apex_command, sim_env):
    screen, terminal = pty.openpty()
    command = [*apex_command, "compare", "-n2", "true"]
    subprocess.run(command, env={**sim_env, "TERM": "xterm"}, stderr=terminal, check=True)
    assert b"5/5" in os.read(screen, 1 << 16)
    os.close(screen)
    os.close(terminal)


@pytest.mark.parametrize(
    ("arguments", "env", "message"),
    [
        ([], {}, "no command to run"),
        (["no-such-program"], {}, "command not found"),
        (["--match", "(", "touch", "ran"], {}, "not a regular expression"),
        (["--match-file", ".", "touch", "ran"], {}, "not a regular file"),
        (["--match-file", "x", "--steps", "5", "touch", "ran"], {}, "--steps stops the job"),
        (["--enable", "warp", "touch", "ran"], {}, "unknown feature 'warp'"),
        (["-n1", "touch", "ran"], {}, "not in the range"),
        (["touch", "ran"], {"LD_PRELOAD": str(SHIM)}, "no plain run"),
    ],
)
def test_bad_input_is_refused_before_any_run(compare, tmp_path, arguments, env, message):
    done = compare(*arguments, **env)
    assert done.returncode != 0
    assert message in done.stderr and done.stderr.count("\n") == 1
    assert not (tmp_path / "ran").exists()

import json
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from apex_gpu.bench.architectures.catalog import ARCHITECTURES
from apex_gpu.bench.catalog import PROGRAMS
from apex_gpu.bench.programs.interface import Settings
from apex_gpu.bench.programs.server import serving
from apex_gpu.bench.whole import WHOLE_PROGRAMS
from apex_gpu.paths import SHIM
from bench.stand_ins import LAUNCHES_PER_STEP, STALL_SECONDS, STALLED_STEPS

BRIEF = ["--rounds", "2", "--seconds", "0.02"]

pytestmark = pytest.mark.slow


@pytest.fixture
def bench(sim_env, tmp_path):
    def run(*arguments, **env):
        saved = tmp_path / "results.json"
        done = subprocess.run(
            [sys.executable, "-m", "bench.stand_ins", "bench", *arguments, "--json", saved],
            env={**sim_env, "PYTHONPATH": str(Path(__file__).parents[1]), **env},
            capture_output=True,
            text=True,
        )
        assert "Traceback" not in done.stderr, done.stderr
        done.saved = json.loads(saved.read_text() or "null") if saved.exists() else None
        done.programs = {each["name"]: each for each in (done.saved or {}).get("programs", [])}
        return done

    return run


@pytest.fixture
def programs(bench):
    def run(only, contenders, *arguments):
        selection = ["--only", only, "--contenders", contenders, "--warm-up", "0.02"]
        return bench("programs", *selection, *BRIEF, *arguments)

    return run


def test_contenders_run_the_same_steps_and_match(programs, tmp_path):
    done = programs(
        "launching",
        "preload,observe,graph",
        *("--variant", "eager:run:APEX_SUBMIT=always --disable host"),
        *("--record", tmp_path / "recordings"),
    )
    assert done.returncode == 0, done.stdout
    assert done.saved["simulated"] and "SIMULATED" in done.stdout
    results = done.programs["launching"]["contenders"]
    assert list(results) == ["plain", "preload", "observe", "eager"]
    steps = results["plain"]["steps"]
    for name in ("preload", "observe", "eager"):
        assert results[name]["match"] == "same"
        assert results[name]["steps"] == steps
        assert results[name]["launches_per_step"] == LAUNCHES_PER_STEP
        assert len(results[name]["step_seconds"]) == 2
    assert results["observe"]["share_deferred"] == 0
    assert results["eager"]["share_deferred"] > 0.5
    assert results["eager"]["features"]["host"] == "disabled"
    assert results["eager"]["report"]["launches"] == steps * LAUNCHES_PER_STEP
    assert results["eager"]["peak_host_bytes"] > results["plain"]["peak_host_bytes"] > 1e7
    truth = tmp_path / "recordings" / "launching-eager.steps.json"
    assert json.loads(truth.read_text()) == {"steps": steps}
    assert any((tmp_path / "recordings" / "launching-eager").iterdir())


def test_energy_a_step_comes_from_the_counter(programs):
    done = programs("counting", "", "--seconds", "2", "--rounds", "1", "--warm-up", "0.2")
    plain = done.programs["counting"]["contenders"]["plain"]
    watts = plain["joules_per_step"] / plain["median_seconds"]
    assert 30 < watts < 700


def test_a_failing_contender_or_program_stops_nothing_else(programs):
    faults = [f"--variant={fault}:plain:FAULT={fault}" for fault in ("crash", "wrong")]
    done = programs("broken,absent,counting", "plain-again", *faults)
    assert done.returncode == 1
    assert "RuntimeError: out of" in done.programs["broken"]["contenders"]["plain"]["error"]
    assert "a_module_that_is_absent is not installed" in done.programs["absent"]["skipped"]
    results = done.programs["counting"]["contenders"]
    assert results["plain-again"]["match"] == "same"
    assert results["wrong"]["match"] == "DIFFERS"
    assert "exit status 1" in results["crash"]["error"]
    assert "crash FAILED" in done.stdout and "\x1b" not in done.stdout
    assert done.saved["launch_bound"].keys() == {"plain-again", "wrong"}


def test_a_hung_contender_is_killed(programs, sim_env):
    done = programs("counting", "", "--variant", "hang:plain:FAULT=hang", "--timeout", "8")
    results = done.programs["counting"]["contenders"]
    assert results["hang"]["error"] == "no answer in time"
    assert len(results["plain"]["step_seconds"]) == 2
    environments = (each.info["environ"] or {} for each in psutil.process_iter(["environ"]))
    assert all(each.get("APEX_DIR") != sim_env["APEX_DIR"] for each in environments)


def test_outputs_that_prove_nothing_are_not_called_the_same(programs):
    done = programs("random,nan,copies", "plain-again")
    assert done.returncode == 0
    matches = {n: p["contenders"]["plain-again"]["match"] for n, p in done.programs.items()}
    assert matches == {"random": "first step same", "nan": "not finite", "copies": "same"}
    assert "two plain runs differ" in done.stdout


def test_timing_waits_for_the_stalls_to_end_and_the_others_catch_up(programs):
    done = programs("tracing", "compile,preload", "--seconds", "0.2", "--rounds", "3")
    results = done.programs["tracing"]["contenders"]
    compiled, stalls = results["compile"], len(STALLED_STEPS) * STALL_SECONDS
    assert compiled["settled"] and compiled["speed_up"] > 2
    assert stalls - 0.2 < compiled["warm_up_seconds"] < stalls + 1.5
    assert compiled["match"] == results["preload"]["match"] == "same"
    assert results["plain"]["warm_up_seconds"] is None


def test_graphs_fails_where_it_replays_nothing(programs):
    done = programs("launching", "graphs")
    graphs = done.programs["launching"]["contenders"]["graphs"]
    assert (graphs["match"], graphs["share_replayed"]) == ("same", 0)
    assert done.returncode == 1 and "replayed none of the timed steps" in done.stdout


def test_architectures_tell_a_wrong_replay_from_a_program_that_varies(bench):
    done = bench("architectures", "--measure", "bits", "--steps", "10")
    results = {each["name"]: each["contenders"] for each in done.saved["architectures"]["bits"]}
    assert {name: each["graphs-always"]["match"] for name, each in results.items()} == {
        "none": "same",
        "wrong": "DIFFERS",
        "random": "first step same",
        "crash": None,
        "constant": "same, but outputs repeat",
    }
    assert {name for name, each in results.items() if "plain-again" in each} == {"wrong", "random"}
    assert done.returncode == 1 and "a capture failed" in done.stdout
    assert "1 of 5 have plain's bits after 10 steps" in done.stdout
    assert "0 of those replayed" in done.stdout


def test_architectures_are_timed_against_apex_run(bench):
    done = bench("architectures", "--only", "none", "--measure", "speed")
    (result,) = done.saved["architectures"]["speed"]
    assert done.returncode == 0 and result["baseline"] == "run"
    assert 0.5 < result["contenders"]["graphs"]["speed_up"] < 2
    assert result["contenders"]["graphs"]["report"]


@pytest.mark.parametrize("together", [False, True])
def test_whole_programs_are_timed_from_their_start_and_compared(bench, together):
    options = ["--against", "plain", "--variant=wrong:plain:FAULT=wrong", "--scale", "0.3"]
    done = bench("whole", *options, *["--together"] * together)
    results = done.saved["whole"][0]["contenders"]
    assert [each["match"] for each in results.values()] == [None, "same", "DIFFERS"]
    assert results["run"]["median_seconds"] >= results["run"]["start_seconds"] + 0.3
    assert done.returncode == 1 and ("AT THE SAME TIME" in done.stdout) == together


def test_short_jobs(programs):
    done = programs("short-c,start-up", "preload,run", "--rounds", "1")
    assert done.returncode == 0, done.stdout
    short = done.programs["short-c"]["contenders"]["run"]
    assert (short["match"], short["digest"], short["report"]["launches"]) == ("same", "400", 400)
    assert len(done.programs["start-up"]["contenders"]["run"]["step_seconds"]) == 2
    assert "run adds" in done.stdout


def test_accuracy_sets_the_report_against_the_truth(bench, tmp_path):
    (tmp_path / "torch.py").touch()
    search_path = f"{Path(__file__).parents[1]}:{tmp_path}"
    done = bench("accuracy", "--only", "profiled", "--seconds", "0.5", PYTHONPATH=search_path)
    assert done.returncode == 0, done.stdout
    (result,) = done.saved["accuracy"]
    assert result["true_steps"] > 1 and result["steps"] > 1
    assert result["true_launches_per_step"] == LAUNCHES_PER_STEP
    assert [kernel["name"].split("<")[0] for kernel in result["kernels"]] == [
        "scale",
        "shift",
        "flip",
    ]


def test_launch_on_the_simulator(bench):
    done = bench(
        "launch", "--simulate", "--contenders", "always,observe", *BRIEF, LD_LIBRARY_PATH=""
    )
    assert done.returncode == 0, done.stdout
    assert done.stdout.startswith("SIMULATED") and done.saved["simulated"]
    results = done.saved["launch"]
    for result in results.values():
        assert min(result["mean_call"], result["sustained"], result["launch_then_synchronize"]) > 0
    assert results["always"]["share_deferred"]["bursts"] > 0.9
    assert results["observe"]["share_deferred"]["bursts"] == 0
    assert results["observe"]["added_mean"] and not results["always"]["added_mean"]


def test_launch_without_a_compiler_is_skipped(bench):
    done = bench("launch", CC="no-such-compiler")
    assert done.returncode == 0
    assert "skipped, as it needs a C compiler" in done.stdout


@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="this machine has a GPU")
def test_the_default_set_skips_clearly_without_a_gpu(bench):
    done = bench(LD_LIBRARY_PATH="")
    assert done.returncode == 0
    assert "launch: skipped, as there is no NVIDIA GPU" in done.stdout
    assert {"bert-train", "gpu-bound"} < done.programs.keys()
    assert all(each["skipped"] for each in done.programs.values())


@pytest.mark.parametrize(
    ("arguments", "env", "message"),
    [
        (["--only", "resnet"], {}, "no program or set is called 'resnet'"),
        (["--contenders", "fast"], {}, "no contender is called 'fast'"),
        (["--variant", "x"], {}, "a variant is written"),
        (["--variant", "../x:run:"], {}, "a variant's name"),
        (["--variant", "x:preload:--observe"], {}, "takes no options"),
        (["--variant", "run:preload:A=1"], {}, "the same name"),
        (["--seconds", "nan"], {}, "not a number of seconds"),
        (["--python", "/no/python"], {}, "/no/python"),
        (["--python", "false"], {}, "does not work as a Python"),
        ([], {"LD_PRELOAD": str(SHIM)}, "no plain run"),
    ],
)
def test_bad_input_gets_one_line(bench, arguments, env, message):
    done = bench("programs", *arguments, **env)
    assert done.returncode != 0
    assert message in done.stderr and done.stderr.count("\n") == 1
    assert not done.saved


def test_every_catalog_entry_names_a_function():
    folder = Path(sys.modules["apex_gpu.bench"].__file__).parent / "programs"
    builders = [each.builder for each in (*PROGRAMS, *ARCHITECTURES, *WHOLE_PROGRAMS)]
    for module, function in (each[1:].split(":") for each in builders if each):
        source = (folder / f"{module.replace('.', '/')}.py").read_text()
        assert f"def {function}(settings" in source


def test_endurance_compares_bits_in_every_round_and_reports_the_tail(bench):
    variant = "--variant=wrong:plain:FAULT=wrong"
    done = bench("endurance", "--only", "launching,counting", "--seconds", "2", variant)
    outcomes = done.saved["endurance"]["outcomes"]
    found = {(each["program"], each["contender"]): each for each in outcomes}
    assert done.returncode == 1 and "counting (wrong) DIFFERS" in done.stdout
    assert {name for name, each in found.items() if each["mismatches"]} == {("counting", "wrong")}
    launching = found["launching", "run"]
    assert launching["checks"] == len(launching["private_bytes"]) > 0
    assert launching["launches"] == launching["steps"] * LAUNCHES_PER_STEP
    for name in ("plain", "plain-again", "run"):
        assert found["server", name]["latency_seconds"] == {"p50": 0.001, "p99": 0.5}


def test_the_server_answers_through_its_workers():
    pytest.importorskip("torch")
    server = serving(Settings(rehearsal=True))
    try:
        hashes = {server.step().tobytes() for _ in range(20)}
    finally:
        server.close()
    assert len(hashes) == len(server.latencies) == 20

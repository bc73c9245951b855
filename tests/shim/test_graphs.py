"""The shim's side of `graphs`, with a C program or a small boot.py in the agent's place."""

import json
import shutil
import sys
from ast import literal_eval

import pytest

from apex_gpu.ring.segment import Segment
from apex_gpu.ring.state import Feature

ON = {"APEX_ENABLE": "graphs"}
SCENES = [
    "counts_the_programs_work",
    "own_work_leaves_no_trace",
    "eager_and_captured_logs_agree",
    "the_log_shows_what_no_graph_may_hold",
    "replays_are_queued_and_count_as_their_kernels",
    "pools_keep_to_their_limit",
    "the_program_gets_the_pools_memory",
    "other_threads_wait_for_a_capture",
    pytest.param("a_capture_that_waits_for_the_other_thread_fails", marks=pytest.mark.slow),
    "a_child_has_it_off",
]


@pytest.mark.parametrize("scene", SCENES)
def test_scene(run_each_build, scene):
    run_each_build(f"graphs.{scene}", mode="lag", APEX_LAG_US=1500, APEX_SIM_MEMORY_MB=64, **ON)


def test_the_stack_is_filled_as_far_as_it_goes(run):
    run("graphs.the_stack_is_filled_as_far_as_it_goes", **ON)


@pytest.mark.slow
@pytest.mark.parametrize(("arguments", "verdict"), [([], "GPU-bound"), (["agent"], "not")])
def test_the_wait_for_replays_does_not_end_the_queue(run, arguments, verdict):
    result = run("graphs.waits_for_a_long_graph", *arguments, mode="default", **ON)
    assert result.stdout.strip() == verdict


def test_reorder_leaves_the_agents_graphs_alone(run):
    scene = "graphs.other_threads_wait_for_a_capture"
    state = run(scene, APEX_ENABLE="graphs,reorder").state
    assert state.features["reorder"].reason == "few_launches"


@pytest.mark.parametrize(
    ("texts", "feature"),
    [
        (["é" * 150], Feature("not_replayed", "é" * 150)),
        (["line", "unknown PyTorch"], Feature("agent_stopped", "unknown PyTorch")),
    ],
)
def test_the_agents_line_reaches_the_segment(run, texts, feature):
    assert run("graphs.reports", *texts, **ON).state.features["graphs"] == feature


@pytest.mark.parametrize(
    ("variables", "reason"),
    [
        ({}, "disabled"),
        ({**ON, "APEX_OBSERVE": 1}, "observing"),
        ({**ON, "NSYS_PROFILING_SESSION_ID": 1}, "profiler"),
        ({**ON, "NV_SANITIZER_INJECTION_PORT_BASE": 1}, "debugger"),
        ({**ON, "APEX_SIM_HIDE": "cuMemMap"}, "missing_function"),
    ],
)
def test_it_is_off(run, variables, reason):
    assert run("graphs.is_off", **variables).state.features["graphs"].reason == reason


def test_apex_off_ends_it_at_the_next_hold(run):
    process = run.start("graphs.is_off", "when told", **ON)
    process.stdout.readline()
    [path] = run.segment_paths()
    Segment(path).switch_off()
    assert run.finish(process).state.features["graphs"].reason == "switched_off"


def test_a_job_is_reported_as_if_its_replayed_kernels_were_launched(run, apex, tmp_path):
    env = {"LD_LIBRARY_PATH": run.env["LD_LIBRARY_PATH"], "APEX_SIM_COSTS": "0"}
    options = ["--enable", "graphs", "--report", "report.json", "--record", "runs"]
    done = apex("run", *options, "--", run.build.program("graphs"), "trains", env=env)
    assert done.returncode == 0, done.stderr
    live = json.loads((tmp_path / "report.json").read_text())
    recorded = json.loads(apex("report", "runs", "--json", "--perfetto", "trace.json").stdout)
    for report in (live, recorded):
        assert (report["calls_replayed"], report["launches_replayed"]) == (187, 187 * 700)
        assert (report["launches"], report["graph_launches"]) == (200 * 701 + 1, 0)
        assert report["steps"] == pytest.approx(200, abs=1) and not report["records_dropped"]
        kernels = {each["name"]: each["launches"] for each in report["processes"][0]["kernels"]}
        assert kernels == {"count": 200, "empty": 200 * 699, "step": 201}
    assert "93.4% replayed" in done.stderr
    assert "graphs replayed 187 calls, with 98% of a step's kernels" in done.stderr
    assert "graphs: model.py:7 runs eagerly: it prints" in done.stderr
    assert '"name":"188 kernels"' in (tmp_path / "trace.json").read_text()


BOOT = """
import ctypes, sys, threading
shim = ctypes.CDLL(SHIM)
shim.apex_graphs_state.restype = ctypes.POINTER(ctypes.c_uint64)
state = shim.apex_graphs_state()
assert threading.current_thread() is threading.main_thread()
assert state[3] == 2**64 - 1 and "seen" not in globals()
seen = sys.wakes.append((AGENT, state[0]))
if len(sys.wakes) == 1:
    state[3] = state[0] + 100
elif "interrupt" in sys.argv:
    raise KeyboardInterrupt
"""
PROGRAM = """
import ctypes, sys, time
sys.wakes = []
if "no_torch" not in sys.argv:
    ctypes.CDLL("libtorch_cpu.so")
cuda = ctypes.CDLL("libcuda.so.1")
context, module, kernel = (ctypes.c_void_p() for _ in range(3))
cuda.cuInit(0)
cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
cuda.cuCtxSetCurrent(context)
ptx = b".version 7.0 .target sm_70 .address_size 64 .visible .entry empty() { ret; }"
cuda.cuModuleLoadData(ctypes.byref(module), ptx)
cuda.cuModuleGetFunction(ctypes.byref(kernel), module, b"empty")
try:
    for _ in range(int(sys.argv[1])):
        if len(sys.wakes) < 2:
            assert cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None) == 0
except KeyboardInterrupt:
    sys.wakes.append("interrupted")
print(ascii(sys.wakes))
"""


@pytest.fixture
def package(run, tmp_path):
    """An installation whose path no source text could hold as it is."""
    package = tmp_path / "it's \"é\\"
    for folder in ("agent", "native"):
        (package / folder).mkdir(parents=True)
    (package / "agent" / "boot.py").write_text(BOOT)
    (tmp_path / "libapex.so").symlink_to(shutil.copy(run.build.shim, package / "native"))
    run.build.library("libtorch_cpu.so")
    return package


def wakes_of(run, package, *arguments, **variables):
    env = {**run.env, **ON, "LD_PRELOAD": str(package.parent / "libapex.so"), "APEX_RUN": "test"}
    command = [sys.executable, "-I", "-c", PROGRAM, *map(str, arguments)]
    result = run.finish(run.spawn(command, env | variables))
    return literal_eval(result.stdout), result.state.features["graphs"].reason


@pytest.mark.parametrize("disabled", ["", "submit"])
def test_a_launch_bound_process_runs_boot_at_each_wake(run, package, disabled):
    [first, second], reason = wakes_of(run, package, 1_000_000, APEX_DISABLE=disabled)
    assert first[0] == second[0] == str(package / "agent")
    assert first[1] >= 2000 and second[1] >= first[1] + 100
    assert reason == "not_replayed"


def test_a_short_process_is_left_alone(run, package):
    assert wakes_of(run, package, 1500) == ([], "few_launches")


def test_always_wakes_before_the_first_launch_and_passes_an_interrupt_on(run, package):
    agent = str(package / "agent")
    wakes, _ = wakes_of(run, package, 200, "interrupt", APEX_GRAPHS="always")
    assert wakes == [(agent, 0), (agent, 100), "interrupted"]


def test_a_process_without_pytorch_is_left_alone(run, package):
    assert wakes_of(run, package, 200, "no_torch", APEX_GRAPHS="always") == ([], "no_pytorch")


def test_a_shim_without_its_agent_steps_aside(run, package):
    shutil.rmtree(package / "agent")
    assert wakes_of(run, package, 200, APEX_GRAPHS="always") == ([], "no_agent")

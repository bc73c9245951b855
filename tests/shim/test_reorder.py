"""`reorder` on the simulator, with the real scheduler and analysis, sound or sabotaged."""

import json
import time
from dataclasses import replace

import pytest

from apex_gpu.ring.segment import Segment
from apex_gpu.services.scheduler import footprint, mailbox
from apex_gpu.services.scheduler.access import Access, Analyzer, Barrier
from apex_gpu.services.scheduler.published import published_schedule
from apex_gpu.services.scheduler.service import Scheduler
from apex_gpu.services.scheduler.work import Work
from shim.harness import MODES

WRONG_RESULT = 3
TENSORS = ("A", "B", "C", "D", "alpha", "beta", "workspace", "other")  # as in products.c
BIAS = 8
FORCED = {"APEX_ENABLE": "reorder", "APEX_REORDER": "always", "DEADLOCK_SECONDS": "60"}


@pytest.fixture(scope="module")
def cache_home(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def scheduled(cache_home):
    """Returns the scene's process once it has ended."""

    def play(run, scene, *arguments, program="reorder", **variables):
        process = run.start(f"{program}.{scene}", *arguments, **FORCED | variables)
        scheduler = None
        with Analyzer(cache_home) as analyzer:
            while process.poll() is None:
                if not scheduler and (paths := run.segment_paths()):
                    scheduler = Scheduler(Segment(paths[0]), analyzer)
                if scheduler:
                    scheduler.poll()
                time.sleep(0.005)
        return process

    return play


def reasons(result):
    return {each.symbol: each.reason for each in published_schedule(result.paths[0]).barriers}


@pytest.mark.parametrize("seed", range(1, 4))
@pytest.mark.parametrize("scene", ["batches", "graph"])
def test_random_programs_keep_their_results(run, scheduled, scene, seed):
    result = run.finish(scheduled(run, scene, seed))
    counters = result.state.counters
    assert counters["plans_refused"] == 0
    assert 0.9 < counters["launches_resolved"] / counters["launches_examined"] < 1
    assert reasons(result) == {"indirect": "it uses a pointer loaded from memory"}


@pytest.mark.parametrize("scene", ["batches", "graph", "updates", "tensors", "reloaded", "reset"])
def test_scene(run_each_build, scheduled, scene):
    run_each_build.finish(scheduled(run_each_build, scene, 7))


def test_captured_tensors_get_the_plan_of_separate_allocations(run, scheduled):
    plans = []
    for scene in ("graph", "captured_tensors"):
        [path] = run.finish(scheduled(run, scene, 1)).paths
        plans.append(published_schedule(path).dags[0].edges)
        path.unlink()
    assert plans[0] == plans[1]


@pytest.mark.parametrize("seed", range(1, 4))
def test_removing_any_edge_of_a_plan_changes_the_result(run, seed):
    run("reorder.each_edge_removed", seed, mode="plain", APEX_SIM_COSTS=0)


@pytest.mark.parametrize("scene", ["batches", "graph"])
@pytest.mark.parametrize("hidden", ["reads", "writes"])
def test_a_hidden_hazard_fails_the_random_programs(run, scheduled, monkeypatch, scene, hidden):
    def hide(result):
        if not isinstance(result, Access):
            return result
        if hidden == "reads":
            return replace(result, reads=(), bases=())
        return replace(result, reads=(0, 8), writes=())

    monkeypatch.setattr(footprint, "within_limits", hide)
    assert scheduled(run, scene, 1).returncode == WRONG_RESULT


@pytest.mark.parametrize(
    "spoil",
    [
        lambda edges: edges[1:].tobytes(),
        lambda edges: edges[::-1].tobytes(),
        lambda edges: edges.repeat(2).tobytes(),
        lambda edges: edges.tobytes() + b"\xff" * 8,
    ],
    ids=["an edge short", "backward", "repeated", "out of range"],
)
def test_a_wrong_plan_with_the_right_checksum_is_refused(run, scheduled, monkeypatch, spoil):
    answer = Work.answer
    monkeypatch.setattr(Work, "answer", lambda work: answer(work)[:8] + spoil(work.edges))
    assert run.finish(scheduled(run, "bad_plans")).state.counters["plans_refused"] > 0


def test_an_answer_with_a_changed_byte_is_ignored(run, scheduled, monkeypatch):
    write = mailbox.write_privately
    monkeypatch.setattr(
        mailbox, "write_privately", lambda path, data: write(path, data[:-4] + b"\0" + data[-3:])
    )
    result = run.finish(scheduled(run, "unanswered", 1, "answered"))
    assert result.state.features["reorder"].reason == "analysing"


@pytest.fixture
def plan_of_products(scheduled, monkeypatch):
    """Every kernel is a barrier to the analysis, as cuBLAS's are."""
    monkeypatch.setattr(footprint, "within_limits", lambda _: Barrier("it is opaque"))

    def plan(run, scene, *arguments, **variables):
        process = scheduled(run, scene, *arguments, program="products", **variables)
        [dag] = published_schedule(run.finish(process).paths[0]).dags
        return dag

    return plan


def touched_and_written(dag):
    """The tensors whose memset a call waits for, and those whose copy waits for a call."""
    calls = range(len(TENSORS), len(dag.tasks) - len(TENSORS))
    touched = {TENSORS[a] for a, b, _ in dag.edges if a < calls.start and b in calls}
    written = {TENSORS[b - calls.stop] for a, b, _ in dag.edges if a in calls and b >= calls.stop}
    return touched, written


@pytest.mark.parametrize("submit", ["always", None])
def test_a_matrix_call_has_its_operands_and_workspace(run_each_build, plan_of_products, submit):
    dag = plan_of_products(run_each_build, "given_workspace", APEX_SUBMIT=submit)
    assert touched_and_written(dag) == (set(TENSORS) - {"D", "other"}, {"C", "workspace"})
    assert (8, 9) in [(earlier, later) for earlier, later, _ in dag.edges]


def test_calls_conflict_on_their_handles_default_workspace(run, plan_of_products):
    dag = plan_of_products(run, "default_workspace")
    assert touched_and_written(dag) == ({"A", "B", "C", "D", "alpha"}, {"C", "D", "alpha"})
    assert [(a, b) for a, b, _ in dag.edges if a >= 8 and b <= 10] == [(8, 9)]


def test_a_calls_memset_of_the_librarys_memory_keeps_its_place(run, plan_of_products):
    edges = {(a, b) for a, b, _ in plan_of_products(run, "cleared_workspace").edges}
    assert edges >= {(node, node + 1) for node in range(8, 13)}


@pytest.mark.parametrize(
    ("attribute", "epilogue", "is_written"),
    [(BIAS, forward, False) for forward in (4, 164)]
    + [(BIAS, gradient, True) for gradient in (152, 256)]
    + [(scale, 1, False) for scale in (17, 18, 19, 20, 23)]
    + [(output, 1, True) for output in (11, 21, 24, 36)],
)
def test_a_descriptors_pointers_count(run, plan_of_products, attribute, epilogue, is_written):
    touched, written = touched_and_written(plan_of_products(run, "lt", attribute, epilogue, 0))
    assert touched == set(TENSORS)
    assert written == {"D", "workspace"} | ({"other"} if is_written else set())


@pytest.mark.parametrize(
    ("attribute", "batch_mode"),
    [(BIAS, 1), (29, 0), (38, 0)],
    ids=["pointer arrays", "counters", "an untracked descriptor"],
)
def test_a_call_with_unknown_memory_is_a_barrier(run, plan_of_products, attribute, batch_mode):
    assert list(plan_of_products(run, "lt", attribute, 1, batch_mode).barriers) == [8]


def test_host_and_managed_memory_keep_their_order(run, scheduled):
    result = run.finish(scheduled(run, "other_memory"))
    assert result.state.counters["launches_resolved"] == 0
    assert "managed" in reasons(result)["mix"]


def test_timing_keeps_launches_apart_and_its_verdict_holds(run, scheduled):
    process = scheduled(run, "timed", APEX_REORDER=None, APEX_SIM_SEED=1)
    assert run.finish(process).state.counters["launches_reordered"] > 0


def test_a_plan_that_cannot_be_timed_is_dropped(run, scheduled):
    process = scheduled(run, "timed", APEX_REORDER=None, APEX_SIM_FAIL="cuEventElapsedTime:0")
    assert run.finish(process).state.features["reorder"].reason == "no_gain"


def test_apex_off_puts_the_programs_own_graph_back(run, scheduled):
    run.finish(scheduled(run, "switched_off"))


def test_with_no_scheduler_nothing_is_written(run):
    result = run("reorder.unanswered", 1, **FORCED)
    assert result.state.features["reorder"].reason == "no_scheduler"
    assert list(run.folder.iterdir()) == result.paths


def test_when_off_it_asks_the_driver_nothing(run, scheduled):
    process = scheduled(run, "unanswered", 1, APEX_ENABLE=None)
    result = run.finish(process)
    assert result.segment.word("messages_sent") == 0
    assert result.stdout == run("reorder.unanswered", 1, mode="plain").stdout


def test_the_summary_report_and_drawing(run, apex, tmp_path, cache_home, folder):
    env = run.env | FORCED | MODES["always"] | {"XDG_CACHE_HOME": str(cache_home)}
    del env["APEX_ENABLE"]
    program = ["env", "EXPECT_SEGMENT=1", run.build.program("reorder"), "graph"]
    options = ["--enable", "reorder", "--record", "runs", "--report", "report.json"]
    done = apex("run", *options, "--", *program, env=env)
    assert done.returncode == 0
    assert "launches reordered; the analysis resolved 96.9%" in done.stderr
    assert "barrier: indirect, because it uses a pointer loaded from memory" in done.stderr
    assert list(folder.iterdir()) == []

    report = json.loads((tmp_path / "report.json").read_text())
    [process] = report["processes"]
    [dag], path = process["schedule"]["dags"], process["critical_path"]["tasks"]
    assert report["launches_reordered"] > 0
    assert f"a graph of 32 has a critical path of {len(path)}" in done.stderr
    assert dag["barriers"] == [7] and 7 in path and len(path) < 24

    assert apex("report", "runs", "--dag", "step.dot").returncode == 0
    drawing = (tmp_path / "step.dot").read_text()
    assert drawing.count(" -> ") == len(dag["edges"])
    assert '7 [label="7: indirect", style=filled, color=red]' in drawing
    assert all(word in drawing for word in ("SIMULATED", "RAW", "WAR", "WAW"))

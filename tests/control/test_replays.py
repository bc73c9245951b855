"""The figures of a job whose calls `graphs` replays, and what is said of them."""

import json
from contextlib import nullcontext
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import pytest

from apex_gpu.analysis.verdict import find_verdict
from apex_gpu.analysis.window import CAPACITY
from apex_gpu.job.compare import step_watch
from apex_gpu.job.compare.result import summarise
from apex_gpu.job.compare.runner import RunResult
from apex_gpu.job.compare.table import comparison_lines
from apex_gpu.ring.layout import Kind
from apex_gpu.ring.state import Feature
from apex_gpu.views.dashboard.content import explanation, service_lines
from apex_gpu.views.report import report_json
from apex_gpu.views.status import status_lines
from apex_gpu.views.summary import summary_lines
from control.traces import BACKWARD, FORWARD, TRAIN, Trace, kernels
from views.harness import process, snapshot

OPTIMIZER = kernels("optimizer", 8)


def switching(eager_steps, steps, graphs, rest=()):
    """Every 40th step is checked eagerly. A replay takes 100 µs, between two copying kernels."""
    trace = Trace()
    for step in range(steps):
        trace.now += 3e6 * (step == eager_steps)
        for graph in graphs:
            if step < eager_steps or step % 40 == 0:
                trace.launch(graph)
                continue
            trace.launch(["copy"])
            trace.replay_kernels(graph, gpu_time=60)
            trace.now += 100
            trace.launch(["copy"])
        trace.launch(rest)
    return trace


@pytest.mark.parametrize("eager_steps", [5, 150, 290])
@pytest.mark.parametrize(
    ("graphs", "rest"),
    [([FORWARD], []), ([TRAIN], []), ([FORWARD, BACKWARD], OPTIMIZER), ([kernels("k", 6)], [])],
    ids=["inference", "two parts", "training", "tiny"],
)
def test_steps_are_counted_once_across_the_switch(eager_steps, graphs, rest):
    steps = switching(eager_steps, 300, graphs, rest).analysed().steps
    assert (steps.count, steps.other_count) == (pytest.approx(300, abs=2), 0)


@pytest.mark.parametrize("eager_steps", [20, 2 * CAPACITY // len(TRAIN)])
def test_means_are_of_the_steps_since_the_first_replay(eager_steps):
    found = switching(eager_steps, eager_steps + 400, [FORWARD, BACKWARD], OPTIMIZER).analysed()
    eager, replayed = 10 * len(TRAIN + OPTIMIZER), 2 * 120 + 10 * len(OPTIMIZER)
    microseconds = (eager + 39 * replayed) / 40
    assert found.steps.seconds == pytest.approx(microseconds * 1e-6, rel=0.05)
    share = 39 / 40 * len(TRAIN) / (len(TRAIN + OPTIMIZER) + 4)
    assert found.steps.replayed_share == pytest.approx(share, abs=0.01)
    busy = (2 * len(TRAIN + OPTIMIZER) + 39 * (2 * 60 + 2 * 12)) / 40
    assert found.time_use.gpu_busy_share == pytest.approx(busy / microseconds, rel=0.05)


def test_a_host_that_runs_ahead_of_its_replays_is_gpu_bound():
    trace = Trace()
    for step in range(200):
        trace.replay_kernels(FORWARD, gpu_time=950)
        trace.now += 50
        if step % 20 == 19:
            trace.sync(20 * 950)
    found = trace.analysed()
    assert found.steps.seconds == pytest.approx(1e-3, rel=0.05)
    assert found.verdict.kind == "GPU-bound"
    assert [each.name for each in found.last_operations[-2:]] == [
        f"{len(FORWARD)} kernels",
        "cuStreamSynchronize",
    ]


@pytest.mark.parametrize(("name", "amount"), [("", 300), ("replay 9999", 2**63), ("replay x", 0)])
def test_a_replay_whose_list_is_missing_or_wrong_still_makes_steps(name, amount):
    trace = Trace()
    for _ in range(50):
        trace.call(Kind.REPLAY, name, amount=amount)
        trace.launch(OPTIMIZER)
    assert trace.analysed().steps.count == pytest.approx(50, abs=1)


def with_graphs(reason, detail="", **counters):
    return process(state={"features": {"graphs": Feature(reason, detail)}}, counters=counters)


@pytest.mark.parametrize(
    ("job", "is_suggested"),
    [
        (with_graphs("disabled", peak_tensor_bytes=1), True),
        (with_graphs("disabled"), False),
        (with_graphs("disabled", peak_tensor_bytes=1, graph_launches=9), False),
        (with_graphs("not_replayed", peak_tensor_bytes=1), False),
        (process(counters={"peak_tensor_bytes": 1}), False),
    ],
)
def test_only_an_eager_pytorch_job_without_it_is_told_of_graphs(job, is_suggested):
    verdict = find_verdict(job.time_use, None, job.state)
    lines = summary_lines(snapshot(replace(job, verdict=verdict)))
    assert verdict.kind == "launch-bound"
    assert sum("`--enable graphs`" in line for line in lines) == is_suggested


def test_every_view_says_what_is_replayed_and_what_is_not():
    job = with_graphs("active", "model.py:7: it prints", calls_replayed=12)
    job = replace(job, steps=replace(job.steps, replayed_share=0.9))
    whole = snapshot(job)
    dashboard = [*explanation(job), *service_lines(job)]
    for text in map("\n".join, (summary_lines(whole), status_lines(whole), dashboard)):
        assert text.count("replayed 12 calls, with 90% of a step's kernels") == 1
        assert text.count("graphs: model.py:7: it prints") == 1


def compared(job):
    report = json.loads(report_json(snapshot(job)))
    plain, apex = (RunResult(each, {"wall_seconds": 1.0}) for each in (False, True))
    return "\n".join(comparison_lines(summarise([(plain, replace(apex, report=report))], 0, None)))


def test_a_comparison_says_what_was_replayed_or_why_nothing_was():
    job = with_graphs("active", launches=100, launches_replayed=80, calls_replayed=4)
    assert "It replayed 80% more, in 4 calls." in compared(job)
    text = compared(with_graphs("not_replayed", "it prints"))
    assert "graphs stepped aside: no call has been replayed (it prints)." in text


def test_a_comparison_of_steps_waits_for_the_first_replay(monkeypatch, folder):
    def after(steps):
        job = with_graphs("active" if steps > 100 else "not_replayed", launches=10**6)
        seen.append(snapshot(replace(job, steps=replace(job.steps, count=steps))))
        return seen[-1]

    seen, counts = [], count(10, 10)
    monitor = SimpleNamespace(
        watch=lambda _: None, snapshot=lambda: after(next(counts)), final_snapshot=lambda: seen[-1]
    )
    monkeypatch.setattr(step_watch, "Monitor", lambda run: nullcontext(monitor))
    with step_watch.StepWatch() as watch:
        assert watch.wait(20, lambda: True).snapshot.busiest.steps.count == 130

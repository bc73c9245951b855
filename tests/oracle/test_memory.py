"""Memory insight, from made-up counters."""

import json
from dataclasses import replace

import numpy as np
import pytest

from apex_gpu.analysis.memory import MOST_POINTS, MemoryAnalysis
from apex_gpu.model.events import GpuReadings
from apex_gpu.model.snapshot import Gpu
from apex_gpu.views.dashboard.content import explanation
from apex_gpu.views.report import report_json
from apex_gpu.views.summary import summary_lines
from control.traces import IDENTITY, START, TRAIN, snapshot_of, training

MIB, GIB = 2**20, 2**30
STEPS = 100


def watched(counters_at, used_elsewhere=0):
    """Steps of 79 ms, read after each; `counters_at` takes the step."""
    events = []
    trace = training(STEPS, launch_gap=100, gpu_time=0)
    for step, update in enumerate(trace.updates(len(TRAIN) + 1, alive_at_end=True), 1):
        counters = update.state.counters | {"device_bytes": 10 * GIB} | counters_at(step)
        events.append(replace(update, state=replace(update.state, counters=counters)))
        used = counters.get("live_bytes", 0) + used_elsewhere
        events.append(
            GpuReadings(START + step, [Gpu("GPU-0", 0, True, {}, memory_used_bytes=used)])
        )
    return snapshot_of(events)


def live(now, peak=0):
    return {"live_bytes": now, "peak_live_bytes": max(now, peak)}


@pytest.mark.parametrize("early_spike", [0, 5 * GIB])
def test_a_leak_is_followed_to_the_step_that_fills_the_device(early_spike):
    snapshot = watched(lambda step: live(GIB + step * 8 * MIB, early_spike), used_elsewhere=GIB)
    growth = snapshot.processes[0].memory.growth
    assert growth.bytes_per_step == pytest.approx(8 * MIB, rel=0.01)
    assert growth.last_step == pytest.approx(1024, abs=5)
    for lines in (summary_lines(snapshot), explanation(snapshot.processes[0])):
        assert f"runs out near step {growth.last_step:,}" in "\n".join(lines)


@pytest.mark.parametrize(
    "level",
    [lambda step: 0, lambda step: min(step, 60), lambda step: 500 * (step > 75), lambda n: n % 20],
    ids=["flat", "warm-up", "jump", "sawtooth"],
)
def test_other_shapes_are_not_growth(level):
    def counters_at(step):
        return live(GIB + level(step) * MIB, GIB + max(map(level, range(step))) * MIB)

    assert watched(counters_at).processes[0].memory.growth is None


def test_a_long_noisy_job_has_a_bounded_timeline_and_next_to_no_false_alarms():
    analysis, state = MemoryAnalysis(IDENTITY), next(training(1).updates(alive_at_end=True)).state
    alarms = 0
    for second, level in enumerate(np.random.default_rng(0).integers(GIB, 2 * GIB, 3000).tolist()):
        analysis.add(replace(state, ticks=second * 10**9, counters=live(level, 2 * GIB)))
        memory = analysis.snapshot(None)
        alarms += memory.growth is not None
    assert alarms <= 3
    assert MOST_POINTS / 2 <= len(memory.timeline) <= MOST_POINTS
    assert memory.timeline[0].seconds == 0 and memory.timeline[-1].seconds > 2950


def test_pytorchs_tensors_show_a_leak_inside_what_it_has_reserved():
    def counters_at(step):
        tensors = {"tensor_bytes": step * MIB, "peak_tensor_bytes": (step + 100) * MIB}
        return live(GIB) | tensors | {"tensor_reserved_bytes": GIB}

    snapshot = watched(counters_at)
    assert "tensors take 100 MiB of 1 GiB reserved" in "\n".join(summary_lines(snapshot))
    memory = json.loads(report_json(snapshot))["processes"][0]["memory"]
    assert memory["growth"]["bytes_per_step"] == pytest.approx(MIB, rel=0.01)
    assert memory["timeline"][0]["tensor_bytes"] == MIB


def test_a_failed_allocation_is_explained():
    error = {"oom_count": 2, "oom_ticks": 3 * 10**9, "oom_requested_bytes": 4 * GIB}
    error |= {"oom_free_bytes": GIB, "oom_live_bytes": 7 * GIB, "oom_tensor_bytes": 5 * GIB}
    snapshot = watched(lambda _: live(0, 7 * GIB) | error | {"peak_tensor_bytes": 6 * GIB})
    assert (
        "out of device memory after 3 s (the last of 2 times): 4 GiB was asked for, with 1 GiB "
        "free\nthe process then held 7 GiB, 5 GiB of it in tensors; contexts, code and other "
        "processes held 2 GiB"
    ) in "\n".join(summary_lines(snapshot))


def test_a_recording_without_the_counters_has_no_memory_figures():
    assert training(3).analysed().memory is None

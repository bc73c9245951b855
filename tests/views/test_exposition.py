import re
import subprocess
from dataclasses import replace

from apex_gpu.model.figures import GOVERNOR_FIGURES, GPU_FIGURES, MOST_KERNELS, PROCESS_FIGURES
from apex_gpu.model.snapshot import Governing
from apex_gpu.ring.state import Call
from apex_gpu.support.intervals import Interval
from apex_gpu.views.metrics import exposition
from apex_gpu.views.metrics.exposition import OWN_FIGURES, Exposition
from views.harness import (
    GPU,
    HOSTILE,
    HOSTILE_AS_TEXT,
    ROOT,
    idle_process,
    kernel,
    needs,
    process,
    samples,
    snapshot,
)

FIGURES = (*PROCESS_FIGURES, *GPU_FIGURES, *GOVERNOR_FIGURES, *OWN_FIGURES, exposition.STEP_FIGURE)
NAMES = {figure.metric for figure in FIGURES if figure.metric}


def rendered(*snapshots):
    metrics = Exposition()
    for each in snapshots:
        metrics.publish(each)
    return metrics.render()


def values(body, name):
    return [sample.value for sample in samples(body, name)]


def governed(gpu, knob):
    share = Interval(0.04, 0.03, 0.05)
    what = ("governing", None, knob, {gpu.uuid: 600.0})
    return Governing([gpu.uuid], [], True, False, 0.05, *what, share, share, 60.0, 3, 0, {})


def names_in(body):
    return set(re.findall(r"^apex_\w+", body.decode(), re.MULTILINE))


def test_values_are_in_base_units_with_rank_and_uuid():
    rank = process(
        {"rank": 3, "job": "42"},
        counters={"launches": 7, "sync_ticks": 25 * 10**8},
        kernels=[kernel("gemm", launches=1000, seconds=0.02)],
    )
    body = rendered(snapshot(rank))
    (launches,) = samples(body, "apex_launches_total")
    assert launches.value == 7
    assert launches.labels == dict(host="node", job_id="42", rank="3", pid="100", process="1")
    assert values(body, "apex_sync_seconds_total") == [2.5]
    assert values(body, "apex_kernel_duration_seconds") == [20e-6]
    assert values(body, "apex_step_energy_joules") == [3.5]
    assert values(body, "apex_gpu_clock_hertz") == [1.98e9, 2.619e9]
    (energy,) = samples(body, "apex_gpu_energy_joules_total")
    assert (energy.labels["uuid"], energy.value) == ("GPU-0", 1e6)
    throttled = [
        each.labels["reason"] for each in samples(body, "apex_gpu_throttled") if each.value
    ]
    assert throttled == ["sw_power_cap"]


@needs("promtool")
def test_promtool_passes_every_metric():
    waiting = process(
        {"program": HOSTILE, "job": HOSTILE},
        {"calls": [Call(1, HOSTILE, 2.0)], "inline_launches": {"first_use": 1}},
    )
    gpus = [replace(GPU, unavailable={"name": HOSTILE}), replace(GPU, uuid="GPU-other", index=7)]
    governing = [governed(gpus[0], "clock"), governed(gpus[1], "power")]
    gpus.append(replace(GPU, uuid="MIG-0", mig_parent=GPU.uuid, mig_index=0))
    everything = replace(snapshot(waiting, gpus=gpus), governing=governing, unwatched={"ENOSPC": 1})
    body = rendered(everything)
    assert names_in(body) == NAMES
    checked = subprocess.run(["promtool", "check", "metrics"], input=body, capture_output=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, b"")


def test_docs_and_dashboards_name_exactly_the_metrics_that_exist():
    def named_in(*paths):
        text = "".join((ROOT / path).read_text() for path in paths)
        return set(re.findall(r"\bapex_[a-z_]+\b(?![.*])", text))

    assert named_in("docs/metrics.md") == NAMES
    assert named_in("dashboards/alerts.yml", "dashboards/grafana.json") <= NAMES


def test_kernel_labels_are_capped_in_number_and_length_and_stay_distinct():
    kernels = [kernel(f"{'x' * 500}<{index}>") for index in range(300)]
    found = samples(rendered(snapshot(process(kernels=kernels))), "apex_kernel_launches_total")
    labels = {each.labels["kernel"] for each in found}
    assert len(found) == len(labels) == MOST_KERNELS
    assert max(map(len, labels)) == 130


def test_escape_codes_and_quotes_in_names_stay_text():
    names = dict.fromkeys(("program", "host", "job"), HOSTILE)
    body = rendered(snapshot(process(names, kernels=[kernel(HOSTILE), kernel(HOSTILE_AS_TEXT)])))
    assert body.decode().replace("\n", "").isprintable()
    (info,) = samples(body, "apex_process_info")
    assert {info.labels[name] for name in ("program", "host", "job_id")} == {HOSTILE_AS_TEXT}
    assert len(samples(body, "apex_kernel_launches_total")) == 2


def test_ended_processes_leave_no_series():
    body = rendered(snapshot(process()), snapshot(process(state={"alive": False})))
    assert b"pid=" not in body and b"apex_gpu_power_watts" in body


def test_an_idle_process_keeps_its_counters_and_loses_its_step_time_and_verdict():
    gone = names_in(rendered(snapshot(process()))) - names_in(rendered(snapshot(idle_process())))
    assert gone == {
        "apex_step_duration_seconds",
        "apex_step_energy_joules",
        "apex_busy_ratio",
        "apex_compute_ratio",
        "apex_pause_ratio",
        "apex_verdict_info",
    }


def test_a_stuck_monitor_serves_only_its_age(monkeypatch):
    monkeypatch.setattr(exposition, "STALE_SECONDS", -1)
    assert names_in(rendered(snapshot(process()))) == {"apex_snapshot_age_seconds", "apex_problems"}


def test_the_step_counter_never_falls_when_the_count_is_revised():
    metrics, totals = Exposition(), []
    for count in (40, 4, None, 6):
        steps = count and replace(process().steps, count=count)
        metrics.publish(snapshot(process(steps=steps)))
        totals += values(metrics.render(), "apex_steps_total")
    assert totals == [40, 40, 40, 42]


def test_a_missing_reading_has_no_series_rather_than_a_zero():
    gpu = replace(GPU, power_watts=None, unavailable={"power_watts": "Not Supported"})
    body = rendered(snapshot(gpus=[gpu]))
    assert "apex_gpu_power_watts" not in names_in(body)
    (note,) = samples(body, "apex_gpu_unavailable_info")
    assert (note.labels["reading"], note.labels["why"]) == ("power_watts", "Not Supported")

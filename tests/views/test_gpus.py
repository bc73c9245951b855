"""The commands on GPUs that have odd names, come up late, or are split by MIG."""

import json
import sys

import pytest

from apex_gpu.analysis.recording.reader import find_recordings
from apex_gpu.model.events import GpuReadings
from views.harness import ODD_NAME, ODD_NAME_AS_TEXT, PROGRAM, eventually

DEMO = [sys.executable, "-m", "apex_gpu.job.demo.program"]
DASHBOARD = [sys.executable, "-m", "apex_gpu.cli.dashboard", "--once", "--interval", "0.1"]
ODD, MIG = {"APEX_SIM_NVML_NAME": ODD_NAME}, {"APEX_SIM_MIG": "1"}
KEPT = ["--report", "report.json", "--record", "runs"]


@pytest.fixture
def reports(apex, tmp_path):
    """The run's own, and that of its recording."""
    return lambda: map(
        json.loads,
        [(tmp_path / "report.json").read_text(), apex("report", "runs", "--json").stdout],
    )


def test_an_odd_name_is_text_in_files_and_terminals(apex, start, reports):
    apex("run", *KEPT, "--", *DEMO, "10", env=ODD)
    assert [each["gpus"][0]["name"] for each in reports()] == [ODD_NAME_AS_TEXT] * 2
    assert ODD_NAME_AS_TEXT in start(*DASHBOARD, env=ODD).communicate()[0]
    assert apex("compare", "-n", "2", "--", "true", env=ODD).returncode == 0


def test_a_run_gets_readings_once_nvml_has_started(start, apex_command, tmp_path, reports):
    run = start(
        *apex_command,
        "run",
        *KEPT,
        "--",
        *PROGRAM,
        env={"APEX_SIM_FAIL": "nvmlInit:1:9,nvmlInit:2:9"},
    )

    def has_readings():
        events = (event for each in find_recordings([tmp_path]) for event in each.events())
        return any(isinstance(each, GpuReadings) and each.gpus for each in events)

    eventually(lambda: list(tmp_path.glob("runs/*")) and has_readings())
    assert "no GPU readings" not in run.communicate()[1]
    assert [(len(each["gpus"]), each["problems"]) for each in reports()] == [(1, [])] * 2


def test_a_recording_keeps_why_there_were_no_readings(apex, reports):
    apex("run", *KEPT, "--", *DEMO, "10", env={"APEX_SIM_FAIL": "nvmlInit:0:9"})
    assert [each["problems"] for each in reports()] == [["no GPU readings: Driver Not Loaded"]] * 2


def test_a_job_on_a_mig_instance_gets_readings_and_a_reason_for_its_energy(apex, reports):
    summary = apex("run", *KEPT, "--", *DEMO, "10", env=MIG).stderr
    assert "a MIG instance of GPU 0 gives no power_watts" in summary and "GPU energy" not in summary
    for report in reports():
        whole, instance = report["gpus"]
        assert report["processes"][0]["gpus"] == [instance["uuid"]]
        assert instance["uuid"].startswith("MIG-") and instance["mig_parent"] == whole["uuid"]
        assert instance["memory_total_bytes"] and whole["energy_joules"]
        assert (report["energy"], report["problems"]) == (None, [])


def test_the_dashboard_puts_a_job_on_its_instance(start, start_job):
    job = start_job(**MIG)

    def screen_with_the_job():
        lines = start(*DASHBOARD, env=MIG).communicate()[0].splitlines()
        return [str(job.pid), "0:2"] in (line.split()[:2] for line in lines) and lines

    lines = eventually(screen_with_the_job)
    assert "1 process, 1 GPU " in lines[0]
    assert sum("MIG instance" in line for line in lines) == 1


def test_compare_says_why_a_mig_job_has_no_energy(apex):
    done = apex("compare", "-n", "2", "--", *DEMO, "10", env=MIG)
    assert "the job ran on a MIG instance" in done.stdout

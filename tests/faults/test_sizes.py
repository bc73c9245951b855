"""Large jobs get their results, and exact counts."""

import pytest

from apex_gpu.ring.layout import MAX_NAMES
from faults.harness import ONCE


def test_64_processes_at_once(start):
    report = start("many_processes").finish().report
    assert [each["launches"] for each in report["processes"]] == [ONCE] * 64


@pytest.mark.parametrize("devices", [1, 8])
def test_64_threads(start, devices):
    report = start("many_threads", str(devices), APEX_SIM_DEVICES=str(devices)).finish().report
    assert (report["launches"], len(report["gpus"])) == (64 * ONCE, devices)
    assert report["launches_deferred"]


def test_one_thread_on_eight_gpus(start):
    report = start("one_thread_on_every_device", APEX_SIM_DEVICES="8").finish().report
    assert (report["launches"], len(report["gpus"])) == (8 * ONCE, 8)
    assert report["launches_deferred"]


@pytest.mark.slow
def test_100_000_distinct_kernels(start):
    report = start("many_kernels", APEX_SIM_COSTS="0").finish().report
    assert report["launches"] == 1 + 2 * 100_000
    assert report["launches_deferred"]
    kernels = {each["name"]: each["launches"] for each in report["processes"][0]["kernels"]}
    assert len(kernels) <= MAX_NAMES and sum(kernels.values()) == report["launches"]
    assert kernels["(unnamed)"] >= 2 * (100_000 - MAX_NAMES)


@pytest.mark.parametrize("mode", ["always", "lag"])
def test_32_kb_of_parameters(start, mode):
    report = start("large_parameters", APEX_SUBMIT=mode).finish().report
    assert report["launches"] == ONCE
    assert report["launches_deferred"]

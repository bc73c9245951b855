"""What a monitor reads from the simulated NVML."""

import os
import time
import uuid

import pynvml as nvml
import pytest
from cuda.bindings import driver as cu

from apex_gpu.analysis.gpus import THROTTLE_REASONS, GpuReader
from apex_gpu.services.governor.card import Card
from sim.driver import blocked_stream, ok, open_context
from sim.isolation import simulated

KINDS = ("Event", "Throttle")


def card(index=0):
    nvml.nvmlInit()
    return nvml.nvmlDeviceGetHandleByIndex(index)


@simulated(devices=3, CUDA_VISIBLE_DEVICES="2,0")
def test_devices_join_on_uuid():
    open_context()
    assert ok(cu.cuDeviceGetCount()) == 2
    for device, index in enumerate([2, 0]):
        expected = f"GPU-{uuid.UUID(bytes=ok(cu.cuDeviceGetUuid(device)).bytes)}"
        assert nvml.nvmlDeviceGetUUID(card(index)) == expected
        assert nvml.nvmlDeviceGetIndex(nvml.nvmlDeviceGetHandleByUUID(expected)) == index
    assert nvml.nvmlDeviceGetCount() == 3
    assert "simulated" in nvml.nvmlDeviceGetName(card())
    assert b"simulated" in ok(cu.cuDeviceGetName(64, 0))


@simulated()
def test_another_process_shows_while_it_lives():
    (ready, tell), handle = os.pipe(), card()
    if (child := os.fork()) == 0:
        open_context()
        ok(cu.cuMemAlloc(3 << 20))
        os.write(tell, b".")
        time.sleep(60)
    os.read(ready, 1)
    processes, used = nvml.nvmlDeviceGetComputeRunningProcesses(handle), memory_used(handle)
    os.kill(child, 9)
    os.waitpid(child, 0)
    assert [(p.pid, p.usedGpuMemory) for p in processes] == [(child, 4 << 20)]
    assert (used, memory_used(handle)) == (4 << 20, 0)
    assert nvml.nvmlDeviceGetComputeRunningProcesses(handle) == []


def memory_used(handle):
    return nvml.nvmlDeviceGetMemoryInfo(handle).used


@simulated()
def test_work_raises_power_and_energy_steps_ten_times_a_second():
    handle = card()
    idle = nvml.nvmlDeviceGetPowerUsage(handle)
    assert nvml.nvmlDeviceGetUtilizationRates(handle).gpu == 0
    open_context()
    blocked_stream()
    while nvml.nvmlDeviceGetUtilizationRates(handle).gpu < 50:
        time.sleep(0.02)
    while nvml.nvmlDeviceGetPowerUsage(handle) <= idle:
        time.sleep(0.02)
    start, readings = time.monotonic(), []
    while len(set(readings)) < 5:
        readings.append(nvml.nvmlDeviceGetTotalEnergyConsumption(handle))
    assert readings == sorted(readings)
    assert time.monotonic() - start >= 0.3


@simulated(fail="nvmlDeviceGetPowerUsage:0:3")
def test_a_function_can_be_made_to_fail():
    with pytest.raises(nvml.NVMLError, match="Not Supported"):
        nvml.nvmlDeviceGetPowerUsage(card())
    assert nvml.nvmlDeviceGetEnforcedPowerLimit(card()) == 700_000


@simulated()
def test_a_structure_of_the_wrong_version_is_refused():
    assert nvml.nvmlDeviceGetMemoryInfo(card(), nvml.nvmlMemory_v2).total == 80 << 30
    with pytest.raises(nvml.NVMLError) as refusal:
        nvml.nvmlDeviceGetMemoryInfo(card(), 2)
    assert refusal.value.value == nvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH


@simulated(fail="nvmlDeviceGetMemoryInfo:0:4,nvmlDeviceGetTotalEnergyConsumption:0:15")
def test_readings_are_in_base_units_and_fail_one_by_one():
    [gpu] = GpuReader().read()
    assert (gpu.power_limit_watts, gpu.sm_clock_hertz, gpu.utilization) == (700, 1980e6, 0)
    assert set(gpu.unavailable) == {"memory_used_bytes", "memory_total_bytes", "energy_joules"}


def test_throttle_reasons_are_nvmls():
    for bit, name in THROTTLE_REASONS.items():
        words = name.title().replace("_", "")
        assert bit in (vars(nvml).get(f"nvmlClocks{kind}Reason{words}") for kind in KINDS)


@simulated()
def test_a_card_that_lists_no_memory_clock_offers_no_clocks():
    governed = Card(nvml.nvmlDeviceGetUUID(card()))
    assert max(governed.clocks()) == 1980
    nvml.nvmlDeviceGetSupportedMemoryClocks = lambda _: []
    assert governed.clocks() == []

"""What APEX makes of the answers of old, new, late and odd drivers."""

import time

import pynvml
import pytest
from cuda.bindings import driver as cu

from apex_gpu.analysis import nvml
from apex_gpu.analysis.energy_counter import EnergyMeter
from apex_gpu.analysis.gpus import NOT_BY_INSTANCE, GpuReader
from apex_gpu.bench.machine import this_machine
from apex_gpu.bench.synthetic import SyntheticProcess
from apex_gpu.ring.folder import create_own_folder
from apex_gpu.services.monitor import Monitor
from apex_gpu.services.oracle.sharing import Sharing, read_sharing
from control.waiting import wait_until
from sim.driver import ok, open_context
from sim.isolation import simulated

MIB = 1 << 20
NOT_FOUND = pynvml.NVML_ERROR_FUNCTION_NOT_FOUND


def answer(function, stand_in):
    """Stands in for the C function, so that pynvml's own code still runs."""
    pynvml._nvmlGetFunctionPointer_cache[function] = stand_in


def writing(text):
    def write(*arguments):
        arguments[-2].value = text
        return pynvml.NVML_SUCCESS

    return write


@simulated(nvml_name="\udcff")
def test_the_benchmarks_name_such_a_gpu_in_text():
    assert this_machine().gpu == r"\xff"


@simulated()
def test_every_string_may_hold_any_bytes():
    for function in ("nvmlDeviceGetName", "nvmlDeviceGetUUID", "nvmlSystemGetDriverVersion"):
        answer(function, writing(b"\xff\n\xc3\xa9"))
    answer("nvmlErrorString", lambda _: b"\xff\n\xc3\xa9")
    answer("nvmlDeviceGetPowerUsage", lambda *_: 777)
    [metered], [gpu] = EnergyMeter().joules_by_device(), GpuReader().read()
    texts = {gpu.name, gpu.uuid, gpu.unavailable["power_watts"], metered}
    assert texts == {pynvml.nvmlSystemGetDriverVersion()} == {r"\xff\né"}
    assert gpu.energy_joules > 0


def test_a_failed_start_is_tried_less_and_less_often_until_it_works(monkeypatch):
    tries = []

    def start():
        tries.append(time.monotonic())
        if len(tries) < 10:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_DRIVER_NOT_LOADED)

    monkeypatch.setattr(nvml.Nvml, "_connect", lambda _: start())
    retried = nvml.Nvml()
    for tick in range(1000):
        monkeypatch.setattr(time, "monotonic", lambda tick=tick: tick / 2)
        assert retried.start() == (retried.error is None) == (len(tries) == 10)
    assert tries == [0, 0.5, 1.5, 3.5, 7.5, 15.5, 31.5, 61.5, 91.5, 121.5]


@simulated(devices=2, fail="nvmlInit:1:9,nvmlDeviceGetCount:1,nvmlDeviceGetHandleByIndex:2:15")
@pytest.mark.slow
def test_each_step_of_the_start_is_tried_again():
    reader, stages = GpuReader(), {}

    def has_both():
        count = len(reader.read())
        stages[(count, *reader.problems)] = None
        return count == 2

    stages[(0, *reader.problems)] = None
    wait_until(has_both)
    assert list(stages) == [
        (0, "no GPU readings: Driver Not Loaded"),
        (0, "no GPU readings: Unknown Error"),
        (1, "no readings of GPU 1: GPU is lost"),
        (2,),
    ]


def with_memory_in_use():
    open_context()
    ok(cu.cuMemAlloc(4 * MIB))
    return GpuReader().read()


@simulated(reserved_mb=500, memory_mb=1000)
def test_memory_used_leaves_out_the_drivers_reserve():
    [gpu] = with_memory_in_use()
    assert (gpu.memory_used_bytes, gpu.memory_total_bytes) == (4 * MIB, 1500 * MIB)
    assert read_sharing(gpu.uuid) == Sharing.ALONE


@simulated(
    fail=f"nvmlDeviceGetMemoryInfo_v2:0:{NOT_FOUND},"
    f"nvmlDeviceGetCurrentClocksEventReasons:0:{NOT_FOUND}"
)
def test_an_old_driver_gives_every_reading():
    [gpu] = with_memory_in_use()
    assert (gpu.memory_used_bytes, gpu.unavailable) == (4 * MIB, {})


@simulated(fail=f"nvmlDeviceGetCurrentClocksThrottleReasons:0:{NOT_FOUND}")
def test_a_driver_without_the_deprecated_name_gives_throttle_reasons():
    assert GpuReader().read()[0].throttle_reasons == []


@simulated(mig=1, memory_mb=1000)
def test_a_mig_instance_has_its_own_memory_its_gpus_clocks_and_no_power():
    whole, idle, used = with_memory_in_use()
    assert [each.number for each in (whole, idle, used)] == ["0", "0:0", "0:2"]
    assert (idle.memory_used_bytes, idle.process_count) == (0, 0)
    assert (used.memory_used_bytes, used.process_count) == (4 * MIB, 1)
    assert (used.memory_total_bytes, whole.memory_total_bytes) == (1000 * MIB, 2000 * MIB)
    assert (used.mig_parent, used.sm_clock_hertz) == (whole.uuid, whole.sm_clock_hertz)
    assert whole.power_watts and (used.power_watts, used.energy_joules) == (None, None)
    assert used.unavailable["energy_joules"] == NOT_BY_INSTANCE


@simulated(mig=1)
def test_a_destroyed_mig_instance_disappears():
    with Monitor() as monitor:
        assert len(monitor.snapshot().gpus) == 3
        answer("nvmlDeviceGetMigDeviceHandleByIndex", lambda *_: pynvml.NVML_ERROR_NOT_FOUND)
        assert len(monitor.snapshot().gpus) == 1


@simulated()
def test_a_gpu_that_nvml_does_not_list_is_named():
    process = SyntheticProcess(create_own_folder(), [""])
    process.view["counters"]["devices_used"] = 1
    with Monitor() as monitor:
        [problem] = monitor.snapshot().problems
        assert "GPU-00000000-0000" in problem and "NVML does not list" in problem
        process.end()
        assert monitor.snapshot().problems == []

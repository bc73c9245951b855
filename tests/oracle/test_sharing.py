"""Who else is on a GPU, from what NVML lists."""

from types import SimpleNamespace

import pynvml
import pytest

from apex_gpu.services.oracle.sharing import Sharing, read_sharing

GIB = 2**30


@pytest.mark.parametrize(
    ("computing", "drawing", "used", "expected"),
    [
        ([(7, GIB)], [], GIB, Sharing.ALONE),
        ([(7, GIB)], [(7, GIB)], GIB, Sharing.ALONE),
        ([(7, GIB), (8, GIB)], [], 2 * GIB, Sharing.SHARED),
        ([(0, GIB), (0, GIB)], [], 2 * GIB, Sharing.SHARED),
        ([(7, GIB)], [(8, 0)], GIB, Sharing.SHARED),
        ([(7, GIB)], [], 2 * GIB, Sharing.UNKNOWN),
        ([(7, None)], [], GIB, Sharing.UNKNOWN),
        ([], [], GIB, Sharing.UNKNOWN),
    ],
)
def test_a_process_is_alone_only_if_it_owns_what_is_used(
    monkeypatch, computing, drawing, used, expected
):
    def listing(processes):
        return lambda _: [SimpleNamespace(pid=pid, usedGpuMemory=own) for pid, own in processes]

    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", str)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", lambda *_: SimpleNamespace(used=used))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", listing(computing))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetGraphicsRunningProcesses", listing(drawing))
    assert read_sharing("GPU-0") == expected


def test_a_gpu_that_nvml_does_not_know_is_unknown():
    assert read_sharing("GPU-none") == Sharing.UNKNOWN

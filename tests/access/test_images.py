import random

import pytest

from access.known import compile_image, launch
from apex_gpu.services.scheduler.access import Barrier, fatbin
from apex_gpu.services.scheduler.access.cubin import Cubin, Kernel
from apex_gpu.services.scheduler.access.image import find_kernels

# The code differs by architecture, so that taking the wrong entry shows.
SOURCE = """
extern "C" __global__ void pick(int *a, int *b, int *c) {
#if __CUDA_ARCH__ != 900
    a[threadIdx.x] = 1;
#elif defined(__CUDA_ARCH_FEAT_SM90_ALL)
    c[threadIdx.x] = 1;
#else
    b[threadIdx.x] = 1;
#endif
}
"""


@pytest.fixture
def build(tmp_path):
    source = tmp_path / "pick.cu"
    source.write_text(SOURCE)
    return lambda *flags: compile_image(tmp_path, *flags, source=source).read_bytes()


def for_architectures(*names):
    return ["-fatbin", *(f"-gencode=arch=compute_{name},code=sm_{name}" for name in names)]


def compressed(mode):
    return [f"--compress-mode={mode}", "-Xfatbin=-compress-all"]


@pytest.mark.parametrize(("mode", "flag"), [("none", 0), ("speed", 0x2000), ("size", 0x8000)])
def test_fatbin(build, analyse, mode, flag):
    image = build(*for_architectures(80, 90, 100), *compressed(mode))
    assert {entry.flags & 0xA000 for entry in fatbin.entries(image)} == {flag}
    assert launch(analyse(image + b"trailing", ["pick"])["pick"]) == ("", "b")


@pytest.mark.parametrize(
    ("flags", "device", "reason"),
    [
        (for_architectures(90, "90a"), 90, "several versions"),
        (for_architectures(80), 90, "no machine code for sm_90"),
        (["-cubin", "-arch=sm_80"], 90, "no machine code for sm_90"),
        (for_architectures(80, 90), 80, "not sm_80"),
    ],
)
def test_code_that_may_not_be_what_runs(build, analyse, flags, device, reason):
    assert reason in analyse(build(*flags), ["pick"], device)["pick"].reason


@pytest.mark.parametrize("form", ["-ptx", "-fatbin"])
def test_ptx_is_read_only_for_the_simulator(build, analyse, form):
    image = build(form, "-arch=compute_90") + b"\0"
    assert "PTX" in analyse(image, ["pick"])["pick"].reason
    assert launch(analyse(image, ["pick"], simulated=True)["pick"]) == ("", "b")


def test_unknown_name(cubin, analyse):
    assert "no kernel of that name" in analyse(cubin.read_bytes(), ["absent"])["absent"].reason


@pytest.mark.parametrize("mode", ["none", "speed", "size"])
def test_damaged_images(build, mode):
    image, rng = build(*for_architectures(90), *compressed(mode)), random.Random(0)
    for length in range(0, len(image), 97):
        assert isinstance(find_kernels(image[:length], 90, ["pick"])["pick"], Barrier)
    for _ in range(1000):
        damaged = bytearray(image)
        for _ in range(4):
            damaged[rng.randrange(len(image))] = rng.randrange(256)
        assert isinstance(find_kernels(bytes(damaged), 90, ["pick"])["pick"], Barrier | Kernel)


def test_code_that_nvdisasm_rejects_spoils_no_other_kernel(cubin, analyse, results):
    image = cubin.read_bytes()
    code = Cubin(image).kernel("add").code
    found = analyse(image.replace(code, b"\xff" * len(code)), ["add", "gather"])
    assert isinstance(found["add"], Barrier)
    assert found["gather"] == results["gather"]

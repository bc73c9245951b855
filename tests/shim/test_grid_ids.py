"""A kernel is batched only if its module, in the form that the GPU runs, never reads %gridid."""

import random
import struct
import time
from functools import cache

import pytest
from apex_gpu._reader import lib

from access.known import compile_image
from apex_gpu.ring.segment import Segment
from apex_gpu.services.scheduler.access import fatbin
from apex_gpu.services.scheduler.access.grid_id import may_read_grid_id
from apex_gpu.services.scheduler.code_checker import CodeChecker

SOURCE = """
__device__ __noinline__ unsigned long long id() {
    unsigned long long id = blockIdx.x * gridDim.z + blockDim.y;
#if __CUDA_ARCH__ == READS_ON || READS_ON == 1
    asm volatile("mov.u64 %0, %%gridid;" : "=l"(id));
#endif
    return id;
}
extern "C" __global__ void note(unsigned *at) { *at = (id() >> SHIFT) + at[1]; }
"""
# What the simulator runs in place of a fatbin's machine code.
PTX = b"\n.version 7.0\n.target sm_70\n.address_size 64\n.entry note(.param .u64 at) { ret; }\0"
ARCHITECTURES = (75, 80, 86, 89, 90, 100, 103, 110, 120, 121)


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grid-id")
    source = folder / "note.cu"
    source.write_text(SOURCE)

    @cache
    def build(reads_on, *flags, shift=0):
        defines = [f"-DREADS_ON={reads_on}", f"-DSHIFT={shift}"]
        return compile_image(folder, *defines, *flags, source=source).read_bytes()

    return build


def entries_of(image):
    return image[16 : fatbin.size(image)]


def for_architectures(*names):
    return ["-fatbin", *(f"-gencode=arch=compute_{name},code=sm_{name}" for name in names)]


@pytest.mark.parametrize(("reads", "shift"), [(0, 0), (1, 0), (1, 32)])
@pytest.mark.slow
def test_machine_code_of_every_architecture(compiled, reads, shift):
    image = compiled(reads, *for_architectures(*ARCHITECTURES), shift=shift)
    cubins = {each.architecture: each.unpack() for each in fatbin.entries(image)}
    found = {name: lib.apex_may_read_grid_id(code, len(code)) for name, code in cubins.items()}
    assert found == dict.fromkeys(ARCHITECTURES, reads)


def test_damaged_code_is_never_cleared_by_being_cut(compiled):
    image = compiled(1, *for_architectures(90), "--compress-mode=size", "-Xfatbin=-compress-all")
    [cubin] = (each.unpack() for each in fatbin.entries(image))
    for length in random.Random(1).sample(range(len(cubin)), 200):
        assert lib.apex_may_read_grid_id(cubin[:length], length)
    entries = entries_of(image)
    assert all(may_read_grid_id(entries[:length]) for length in range(0, len(entries), 7))


@pytest.fixture
def is_batched(run_each_build, compiled, tmp_path):
    def play(reads_on, mode, form="wrapped", answers=True):
        flags = [*for_architectures(80, 90), f"--compress-mode={mode}", "-Xfatbin=-compress-all"]
        image = compiled(reads_on, *flags)
        text = PTX.ljust(128, b"\0")
        entries = entries_of(image) + struct.pack("<HHIQ48x", fatbin.PTX, 0, 64, len(text)) + text
        path = tmp_path / "image"
        path.write_bytes(image[:8] + struct.pack("<Q", len(entries)) + entries)
        run = run_each_build
        process = run.start("batch.kernel_from_image", path, form, *[] if answers else ["alone"])
        checker = None
        while answers and process.poll() is None:
            if not checker and (paths := run.segment_paths()):
                checker = CodeChecker(Segment(paths[0]))
            if checker:
                checker.poll()
            time.sleep(0.005)
        return run.finish(process).state.counters["launches_batched"] > 0

    return play


@pytest.mark.parametrize("mode", ["none", "speed", "size"])
@pytest.mark.parametrize(("reads_on", "expected"), [(800, True), (900, False)])
@pytest.mark.slow
def test_only_the_gpus_own_code_decides(is_batched, mode, reads_on, expected):
    assert is_batched(reads_on, mode) == expected


def test_packed_code_that_the_program_has_since_freed(is_batched):
    assert is_batched(800, "size", "copied")


@pytest.mark.parametrize(("mode", "expected"), [("none", True), ("size", False)])
def test_with_no_control_plane(is_batched, mode, expected):
    assert is_batched(800, mode, answers=False) == expected

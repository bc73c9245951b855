"""Programs in CUDA C++, compiled on the spot."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpu.harness import CASES


def compiled(runner, source, *flags):
    nvcc = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    if not nvcc:
        pytest.skip("needs nvcc")
    program = runner.folder / "program"
    command = [nvcc, "-arch=native", CASES / source, "-o", program, *flags]
    subprocess.run(command, check=True, timeout=100)
    return [program]


def cublas_flags():
    """PyTorch's copy of cuBLAS, as a toolkit may be installed without one."""
    for entry in sys.path:
        wheel = Path(entry, "nvidia", "cu13")
        if (wheel / "include" / "cublasLt.h").is_file():
            headers = ["-Xcompiler", f"-idirafter,{wheel / 'include'}"]
            libraries = [f"-L{wheel / 'lib'}", "-l:libcublas.so.13", "-l:libcublasLt.so.13"]
            return [*headers, *libraries, "-Xlinker", f"-rpath={wheel / 'lib'}"]
    pytest.skip("needs the nvidia-cublas wheel for CUDA 13")


def test_static_cudart(runner):
    outcome = runner.same_bits_under_lag(compiled(runner, "pipeline.cu", "-cudart", "static"))
    assert outcome.report["launches"] == int(outcome.notes["launches"])
    outcome.assert_deferred(0.25)


def test_per_thread_default_streams(runner):
    program = compiled(runner, "pipeline.cu", "--default-stream", "per-thread")
    outcome = runner.same_bits_under_lag(program)
    assert outcome.report["launches"] == int(outcome.notes["launches"])
    assert outcome.inline("per_thread_stream") > 0, outcome.account()


def test_invalid_launches_return_the_same_errors(runner):
    outcome = runner.same_bits_under_lag(compiled(runner, "invalid_launches.cu"))
    assert sum("cudaError" in line for line in outcome.lines) >= 18
    outcome.assert_deferred(0.25)


def test_cublas_state_changed_behind_queued_calls(runner):
    outcome = runner.same_bits_under_lag(compiled(runner, "blas_state.cu", *cublas_flags()))
    assert outcome.report["blas_deferred"] > 0, outcome.account()


@pytest.mark.parametrize("cudart", ["static", "shared"])
def test_device_reset(runner, cudart):
    program = compiled(runner, "device_reset.cu", "-cudart", cudart, "-lcuda")
    runner.same_bits_under_lag(program, {"APEX_LAG_US": "20"}).assert_deferred(0.9)


def test_batched_launches(runner):
    program = compiled(runner, "batching.cu")
    outcome = runner.same_bits_under_lag(program, {"APEX_SUBMIT": "always"})
    assert outcome.report["launches_batched"] > outcome.report["launches"] / 2, outcome.account()

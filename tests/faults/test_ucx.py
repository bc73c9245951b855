"""The real UCX, which CUDA-aware MPI uses, hooks the driver and the C library beside APEX."""

import subprocess
import sys
from pathlib import Path

import pytest

from apex_gpu.paths import SHIM
from faults.harness import HERE
from shim.harness import DRIVER, PROGRAMS, build_native

DEBIAN = Path("/usr")
# conda-forge's build, which .ci/run puts here. Debian's has no CUDA modules.
WITH_CUDA = Path(sys.prefix, "ucx")


@pytest.fixture
def run_with_ucx(build, sim_env):
    def run(prefix, scene, **variables):
        if not (prefix / "include/ucp").is_dir():
            pytest.skip("needs UCX: see .ci/run")
        sources = [HERE / "ucx.c", PROGRAMS / "case.c", PROGRAMS / "gpu.c"]
        flags = [f"-isystem{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath={prefix}/lib"]
        links = ["libucp.so", "libucm.so", DRIVER]
        job = build._compile(f"with-{prefix.name}", ["-rdynamic", *sources, *flags], links)
        runtime = build_native.header_folder("cuda.h").with_name("lib")
        env = sim_env | {"LD_PRELOAD": str(SHIM), "EXPECT_SEGMENT": "1", "UCX_TLS": "self"}
        env["LD_LIBRARY_PATH"] += f":{runtime}"
        done = subprocess.run([job, scene], env=env | variables, capture_output=True, text=True)
        # UCX logs to the standard output.
        assert (done.returncode, done.stdout + done.stderr) == (0, ""), done.stdout + done.stderr

    return run


@pytest.mark.parametrize("submit", ["", "always"])
@pytest.mark.parametrize("prefix", [DEBIAN, WITH_CUDA], ids=["debian", "conda-forge"])
def test_a_patch_sees_each_call_once(run_with_ucx, prefix, submit):
    run_with_ucx(prefix, "patches_the_driver", APEX_SUBMIT=submit)


@pytest.mark.parametrize("pool", ["", "always"])
def test_its_cuda_hooks_see_every_allocation(run_with_ucx, pool):
    variables = {"APEX_SUBMIT": "always", "APEX_POOL": pool, "UCX_RCACHE_ENABLE": "y"}
    run_with_ucx(WITH_CUDA, "hooks_device_memory", **variables)


@pytest.mark.parametrize("prefix", [DEBIAN, WITH_CUDA], ids=["debian", "conda-forge"])
def test_a_job_under_its_host_memory_hooks(run_with_ucx, prefix):
    """Before 1.15 its hook drops the last argument of mremap."""
    run_with_ucx(prefix, "hooks_host_memory", APEX_SUBMIT="always")

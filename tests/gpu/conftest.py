import fcntl

import pytest

from apex_gpu.bench.machine import this_machine
from gpu.harness import Runner


@pytest.fixture(scope="session", autouse=True)
def real_gpu():
    machine = this_machine()
    if not machine.gpu or machine.simulated:
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture
def runner(tmp_path, tmp_path_factory, apex_command):
    # One file for all of pytest-xdist's workers, so that a test can have the machine to itself.
    with open(tmp_path_factory.getbasetemp().parent / "apex-gpu-tests.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        runner = Runner(tmp_path, apex_command, lock)
        yield runner
        runner.kill_all()

import os
import signal
from contextlib import suppress

import pytest

from faults.harness import FaultsBuild, Job


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    return FaultsBuild(tmp_path_factory.mktemp("faults"))


@pytest.fixture
def start(build, apex_command, sim_env, tmp_path):
    """Starts a scene with deferring forced. `outside` is a command to put before `apex`."""
    jobs = []

    def run(scene, *arguments, options=(), outside=(), **variables):
        command = [*outside, *apex_command, "run", "--report", "report.json", *options, "--"]
        command += [build.job(), scene, *arguments]
        jobs.append(Job(command, {**sim_env, "APEX_SUBMIT": "always", **variables}, tmp_path))
        return jobs[-1]

    yield run
    for job in jobs:
        if job.supervisor.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(job.supervisor.pid, signal.SIGKILL)
            job.supervisor.communicate()

"""Runs the scenes of job.c under `apex run`."""

import json
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from control.waiting import wait_until
from shim.harness import DRIVER, PROGRAMS, Build

HERE = Path(__file__).resolve().parent
SCENES = [HERE / "job.c", HERE / "bus_errors.c"]
JOB = ["-rdynamic", *SCENES, PROGRAMS / "case.c", PROGRAMS / "gpu.c"]
# As in job.c: the launches of work(), and of a job that opens a GPU and works once or twice.
WORK = 200
ONCE, TWICE = 1 + WORK, 1 + 2 * WORK


class FaultsBuild(Build):
    def job(self):
        return self._compile("job", JOB, [DRIVER])

    def job_with_asan(self):
        return self._compile("asan", ["-fsanitize=address", *JOB], [DRIVER])

    def broken_mremap(self):
        return self._compile("libmremap.so", ["-shared", HERE / "broken_mremap.c"])

    def interposer(self):
        return self._compile("libinterposer.so", ["-shared", HERE / "interposer.c"])


def with_own_mounts(setup):
    """A command prefix that runs the shell command `setup` in a private mount namespace."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "mount", "-t", "tmpfs", "none", HERE]).returncode:
        pytest.skip("mount namespaces are not allowed here")
    return [*unshare, "sh", "-ec", f'{setup}; exec "$@"', "sh"]


class Job:
    def __init__(self, command, env, folder):
        self._report = folder / "report.json"
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        self.supervisor = psutil.Popen(
            command, env=env, cwd=folder, text=True, start_new_session=True, **pipes
        )

    def wait_for_pause(self):
        assert self.supervisor.stdout.readline() == "here\n", self.supervisor.stderr.read()

    def resume(self):
        print(file=self.supervisor.stdin, flush=True)

    def reach_half_way(self):
        self.wait_for_pause()
        self.resume()
        self.wait_for_pause()

    def control_plane(self):
        def find():
            # A child has the supervisor's command line until its exec, and the job comes first.
            children = self.supervisor.children()
            forks = [each for each in children if each.cmdline() == self.supervisor.cmdline()]
            return len(children) == 3 and len(forks) == 1 and forks[0]

        return wait_until(find)

    def wait_until_watched(self):
        # Its paths may be of another mount namespace, so they are not followed.
        files = Path(f"/proc/{self.control_plane().pid}/fd")

        def has_a_segment():
            with suppress(FileNotFoundError):
                return any(each.readlink().suffix == ".apex" for each in files.iterdir())

        wait_until(has_a_segment)

    def finish(self):
        """The job must succeed, and APEX may say nothing but lines of its own."""
        self.stdout, self.stderr = self.supervisor.communicate("\n")
        assert self.supervisor.returncode == 0, self.stderr
        assert all(line.startswith("apex: ") for line in self.stderr.splitlines()), self.stderr
        assert "control plane failed" not in self.stderr
        return self

    @property
    def report(self):
        return json.loads(self._report.read_text())

"""A job in another pid namespace has the pids that the reader would use."""

import json

import psutil
import pytest

from views.harness import eventually, needs_to_run

CONTAINER = ("unshare", "--map-current-user", "--pid", "--fork", "--kill-child")
pytestmark = needs_to_run(*CONTAINER, "true")


@pytest.fixture
def processes(apex):
    return lambda: json.loads(apex("status", "--json").stdout)["processes"]


def pid_inside(container):
    return eventually(psutil.Process(container.pid).children)[0].pid


def test_status_shows_the_hosts_pid_and_thread_ids(apex, start_job, processes):
    pid = pid_inside(start_job("--steps", "0", "--hang", inside=CONTAINER))
    [process] = eventually(
        lambda: [each for each in processes() if any(call["seconds"] > 1 for call in each["calls"])]
    )
    assert (process["pid"], process["inner_pid"]) == (pid, 1)
    output = apex("status").stdout
    assert f"(pid {pid} on" in output and f"thread {pid} has been in cuCtxSynchronize" in output


def test_off_takes_the_hosts_pid_or_the_containers(apex, start_job, processes):
    containers = [start_job("--steps", "1", inside=CONTAINER) for _ in range(3)]
    pids = list(map(pid_inside, containers))
    eventually(lambda: len(processes()) == 3)
    for pid in (pids[0], containers[1].pid):
        assert apex("off", str(pid)).returncode == 0
    switched = {each["pid"]: each["switched_off"] for each in processes()}
    assert switched == dict(zip(pids, [True, True, False], strict=True))

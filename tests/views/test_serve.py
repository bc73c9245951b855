import gzip
import os
import socket
import struct
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from apex_gpu.bench.scrape import measurements
from views.harness import (
    ODD_NAME,
    ODD_NAME_AS_TEXT,
    PROGRAM,
    SMALL_FILES,
    announced_url,
    eventually,
    get,
    needs_to_run,
    samples,
    scraped,
)
from views.program import STEP

NOBODY = 65534
OWN_PIDS = ("unshare", "--pid", "--fork", "--kill-child", "--mount-proc")


def launches(url):
    return [sample.value for sample in scraped(url, "apex_launches_total")]


def listeners(pid):
    family = [psutil.Process(pid), *psutil.Process(pid).children()]
    sockets = [each for member in family for each in member.net_connections()]
    return [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN]


@pytest.fixture
def taken_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        yield str(holder.getsockname()[1])


def test_serve_counts_a_preloaded_job_exactly_and_forgets_it(serve, start_job):
    server = serve()
    assert listeners(server.pid) == ["127.0.0.1"]
    job = start_job("--steps", "50", "--password", "hunter2", RANK="5", APEX_JOB="seven")
    eventually(lambda: launches(server.url) == [50 * len(STEP)])
    body = get(server.url)[1]
    kernels = samples(body, "apex_kernel_launches_total")
    counts = {each.labels["kernel"]: each.value for each in kernels}
    assert counts == {"embed": 50, "matmul": 500, "relu": 500, "adam": 50}
    (used,), (gpu,) = samples(body, "apex_process_gpu_info"), samples(body, "apex_gpu_info")
    assert used.labels["uuid"] == gpu.labels["uuid"] and gpu.labels["simulated"] == "true"
    assert [used.labels[name] for name in ("rank", "job_id", "pid")] == ["5", "seven", str(job.pid)]
    assert b"hunter2" not in body and b"program.py" not in body

    job.kill()
    eventually(lambda: b"pid=" not in get(server.url)[1])
    server.terminate()
    assert (server.communicate()[1], server.returncode) == ("", 0)


def test_a_hung_job_gives_what_the_stall_alert_needs_and_an_idle_one_does_not(serve, start_job):
    url = serve().url
    start_job("--steps", "2")
    hung = start_job("--steps", "2", "--hang")
    eventually(lambda: sorted(launches(url)) == [2 * len(STEP), 2 * len(STEP) + 1])

    def long_calls():
        return [each for each in scraped(url, "apex_driver_call_age_seconds") if each.value > 1]

    (call,) = eventually(long_calls)
    assert (call.labels["pid"], call.labels["function"]) == (str(hung.pid), "cuCtxSynchronize")


def test_run_serves_its_own_job_and_gpu_only(start, start_job, apex_command):
    start_job("--steps", "1")
    command = [*apex_command, "run", "-q", "--metrics-port", "0", "--", *PROGRAM, "--steps", "20"]
    run = start(*command, env={"APEX_SIM_DEVICES": "4"})
    url = announced_url(run)
    assert listeners(run.pid) == ["127.0.0.1"]
    eventually(lambda: launches(url) == [20 * len(STEP)])
    assert len(scraped(url, "apex_gpu_energy_joules_total")) == 1
    assert (run.communicate()[1], run.returncode) == ("", 0)
    with pytest.raises(ConnectionRefusedError):
        get(url)


def test_a_taken_port_does_not_stop_a_job(apex, taken_port):
    done = apex("run", "--metrics-port", taken_port, "--", *PROGRAM, "--steps", "10", input="")
    assert done.returncode == 0
    assert f"{taken_port}: Address already in use; the job runs without them" in done.stderr
    assert f"{10 * len(STEP)} launches" in done.stderr


def test_serve_refuses_a_taken_port_in_one_line(apex, taken_port):
    done = apex("serve", "--port", taken_port)
    message = f"apex: cannot serve metrics on 127.0.0.1:{taken_port}: Address already in use\n"
    assert (done.returncode, done.stderr) == (1, message)


@pytest.mark.parametrize("option", ["--port=65536", "--port=x", "--host=a..b", "--host="])
def test_serve_refuses_bad_options_in_one_line(apex, option):
    done = apex("serve", "--port=0", option)
    assert done.returncode and len(done.stderr.splitlines()) == 1


def test_rude_clients_neither_block_a_scrape_nor_reach_the_log(serve):
    server = serve()
    address = "127.0.0.1", urlsplit(server.url).port
    with socket.create_connection(address):
        for request in (b"GET /metrics HTTP/1.0\r\n\r\n", b"\xff\x00\r\n\r\n"):
            with socket.create_connection(address) as client:
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                client.sendall(request)
        assert get(server.url.removesuffix("metrics"))[0] == 404
        _, compressed = get(server.url, **{"Accept-Encoding": "gzip"})
        assert b"apex_snapshot_age_seconds" in gzip.decompress(compressed)
        server.terminate()
        assert (server.communicate()[1], server.returncode) == ("", 0)


def test_a_failing_nvml_field_is_named_once(serve):
    server = serve(APEX_SIM_FAIL="nvmlDeviceGetPowerUsage:0:3")
    (first,) = eventually(lambda: scraped(server.url, "apex_gpu_energy_joules_total"))
    eventually(lambda: scraped(server.url, "apex_gpu_energy_joules_total")[0].value > first.value)
    assert not scraped(server.url, "apex_gpu_power_watts")
    server.terminate()
    (line,) = server.communicate()[1].splitlines()
    assert "power" in line and "Not Supported" in line


def test_gpus_appear_once_nvml_has_started(serve):
    server = serve(APEX_SIM_FAIL="nvmlInit:1:9,nvmlInit:2:9")
    eventually(lambda: scraped(server.url, "apex_gpu_power_watts"))
    assert [each.value for each in scraped(server.url, "apex_problems")] == [0]


def test_a_gpus_odd_name_is_a_label(serve):
    url = serve(APEX_SIM_NVML_NAME=ODD_NAME).url
    (info,) = eventually(lambda: scraped(url, "apex_gpu_info"))
    assert info.labels["name"] == ODD_NAME_AS_TEXT


def test_a_mig_job_joins_to_its_instance_and_that_to_its_gpu(start, apex_command):
    command = [*apex_command, "run", "--metrics-port", "0", "--", *PROGRAM]
    url = announced_url(start(*command, env={"APEX_SIM_MIG": "1"}))
    (instance,) = eventually(lambda: scraped(url, "apex_gpu_mig_info"))
    (used,) = scraped(url, "apex_process_gpu_info")
    (power,) = scraped(url, "apex_gpu_power_watts")
    assert used.labels["uuid"] == instance.labels["uuid"] != power.labels["uuid"]
    assert instance.labels["parent"] == power.labels["uuid"]


def test_an_unwatched_process_is_counted_while_it_lives(serve, start_job):
    url, job = serve().url, start_job(inside=SMALL_FILES)
    (count,) = eventually(lambda: scraped(url, "apex_unwatched_processes"))
    assert (count.labels["reason"], count.value) == ("EFBIG", 1)
    job.kill()
    eventually(lambda: not scraped(url, "apex_unwatched_processes"))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be two users")
def test_another_users_job_is_seen_with_all_users_and_its_file_is_kept(serve, start_job, apex):
    # Not under tmp_path, which other users cannot enter.
    with tempfile.TemporaryDirectory() as root:
        os.chmod(root, 0o1777)
        node, own = serve("--all-users", APEX_DIR=root), serve(APEX_DIR=root)
        start_job("--steps", "3", "--uid", str(NOBODY), APEX_DIR=root)
        eventually(lambda: launches(node.url) == [3 * len(STEP)])
        start_job("--steps", "1", APEX_DIR=root)
        eventually(lambda: launches(own.url) == [len(STEP)] and len(launches(node.url)) == 2)
        owners = {each.labels["uid"] for each in scraped(node.url, "apex_process_info")}
        assert owners == {"0", str(NOBODY)}
        assert apex("run", "--", "true", env={"APEX_DIR": root}).returncode == 0
        assert len(list(Path(root, f"apex-{NOBODY}").glob("*.apex"))) == 1


@needs_to_run(*OWN_PIDS, "true")
def test_jobs_in_other_pid_namespaces_stay_apart_and_their_files_are_kept(
    serve, start_job, apex, folder
):
    url = serve().url
    first, second = (start_job("--steps", steps, inside=OWN_PIDS) for steps in "12")
    eventually(lambda: sorted(launches(url)) == [len(STEP), 2 * len(STEP)])
    one, other = scraped(url, "apex_launches_total")
    pids = {str(psutil.Process(each.pid).children()[0].pid) for each in (first, second)}
    assert {one.labels["pid"], other.labels["pid"]} == pids

    # Both cleaners run where the jobs' pids mean nothing. The first job's pid lives on elsewhere.
    first.kill()
    eventually(lambda: launches(url) == [2 * len(STEP)])
    third = start_job("--steps", "1", inside=OWN_PIDS)
    assert (third.communicate()[1], third.returncode) == ("", 0)
    assert apex("run", "--", sys.executable, "-c", "").returncode == 0
    assert len(list(folder.glob("*.apex"))) == 1
    eventually(lambda: launches(url) == [2 * len(STEP)])


@pytest.mark.slow
def test_the_benchmark_scrapes_every_process():
    assert "3 of 3 processes seen stepping" in "\n".join(measurements(processes=3, scrapes=1))

"""A real torchrun on the simulator, started as the shipped pod manifest and sbatch script do."""

import importlib.util
import os
import shlex
import sys
from pathlib import Path

import pytest
import yaml

from views.harness import DASHBOARDS, needs_to_run, samples
from views.program import STEP

TORCHRUN = os.environ.get("TORCHRUN") or (
    importlib.util.find_spec("torch") and f"{shlex.quote(sys.executable)} -m torch.distributed.run"
)
# torchrun listens on every interface, so it gets a network with nothing but loopback.
ALONE = [
    *("unshare", "--net", "--uts", "sh", "-c"),
    *('hostname localhost && ip link set lo up && exec "$@"', "sh"),
]
pytestmark = [
    pytest.mark.skipif(not TORCHRUN, reason="needs PyTorch, or a torchrun named by TORCHRUN"),
    needs_to_run(*ALONE, "true"),
]

SCRAPING_RANKS = f"""
import http.client, os, pathlib, re, time
from program import Model

model, result = Model(), pathlib.Path("metrics.txt")
for _ in range(30):
    model.step()
while not result.exists():
    time.sleep(0.2)
    connection = http.client.HTTPConnection("127.0.0.1", 9739)
    connection.request("GET", "/metrics")
    body = connection.getresponse().read()
    is_complete = len(re.findall(rb"apex_launches_total.* {30 * len(STEP)}", body)) == 2
    if is_complete and os.environ["RANK"] == "0":
        result.write_bytes(body)
"""
UNEVEN_RANKS = """
import os
from program import Model

model = Model()
for _ in range(30):
    model.step(pause=0.1 if os.environ["RANK"] == "1" else 0.002)
"""


@pytest.fixture
def launch(start, apex_command, tmp_path):
    """Runs a command to its end, with `train.py` and with these shell scripts on its PATH."""

    def run(command, train, env, **scripts):
        (tmp_path / "train.py").write_text(train)
        scripts["apex"] = f'exec {shlex.join(apex_command)} "$@"'
        scripts["torchrun"] = f'exec {TORCHRUN} "$@"'
        for name, script in scripts.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)
        paths = {
            "PATH": f"{tmp_path}:{os.environ['PATH']}",
            "PYTHONPATH": str(Path(__file__).parent),
        }
        child = start(*ALONE, *command, env=env | paths | {"APEX_SIM_DEVICES": "2"})
        output, errors = child.communicate(timeout=200)
        assert child.returncode == 0, errors
        return output, errors

    return run


@pytest.mark.slow
def test_the_pods_command_serves_two_ranks_with_their_own_gpus(launch, tmp_path):
    (container,) = yaml.safe_load((DASHBOARDS / "pod.yaml").read_text())["spec"]["containers"]
    words = [*container["command"], *container["args"]]
    command = [word.replace("$(POD_IP)", "127.0.0.1") for word in words]
    env = {each["name"]: each["value"] for each in container["env"] if "value" in each}
    _, summary = launch(command, SCRAPING_RANKS, env)
    assert f"{60 * len(STEP):,} launches in 2 processes" in summary
    body = (tmp_path / "metrics.txt").read_bytes()
    indices = {each.labels["uuid"]: each.labels["gpu"] for each in samples(body, "apex_gpu_info")}
    ranks = [each.labels for each in samples(body, "apex_process_gpu_info")]
    seen = [(each["job_id"], each["rank"], indices[each["uuid"]]) for each in ranks]
    assert seen == [("train", "0", "0"), ("train", "1", "1")]


@pytest.mark.slow
def test_the_sbatch_script_merges_two_nodes_and_names_the_straggler(launch):
    slurm = {"JOB_ID": "77", "JOB_NODELIST": "both", "JOB_NUM_NODES": "2", "GPUS_ON_NODE": "1"}
    report, errors = launch(
        ["bash", DASHBOARDS / "train.sbatch", "train.py"],
        UNEVEN_RANKS,
        {f"SLURM_{name}": value for name, value in slurm.items()},
        scontrol="echo localhost; echo localhost",
        srun='SLURM_PROCID=0 "$@" & SLURM_PROCID=1 "$@" && wait $!',
    )
    assert f"{60 * len(STEP):,} launches in 2 processes" in report
    assert "straggler: rank 1 on localhost" in report
    # Here the two nodes share one network.
    assert errors.count("Address already in use; the job runs without them") == 1

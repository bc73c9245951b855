"""Two ranks that share one GPU and talk over the loopback interface."""

import os
import subprocess
import sys
import tempfile
from datetime import timedelta

from case import REPEATS, run_named_function

TIMEOUT = 60
LIMITED = ["timeout", "--foreground", "-k5", str(TIMEOUT)]


def launch(kind, steps):
    with tempfile.TemporaryDirectory() as folder:
        arguments = ["rank", kind, str(steps), f"file://{folder}/store"]
        ranks = [
            subprocess.Popen(
                [*LIMITED, sys.executable, sys.argv[0], *arguments],
                stdout=subprocess.PIPE,
                text=True,
                env={
                    **os.environ,
                    "RANK": str(number),
                    "LOCAL_RANK": "0",
                    "WORLD_SIZE": "2",
                    # NCCL refuses two ranks on one GPU of one host.
                    "NCCL_HOSTID": f"host-{number}",
                    "NCCL_SOCKET_IFNAME": "lo",
                    "NCCL_NET": "Socket",
                    "NCCL_IB_DISABLE": "1",
                    "NCCL_DEBUG": "WARN",
                    "NCCL_DEBUG_FILE": "/dev/stderr",
                },
            )
            for number in range(2)
        ]
        for process in ranks:
            print(process.communicate()[0], end="")
    assert [process.returncode for process in ranks] == [0, 0]


def rank(kind, steps, store):
    import torch
    from tensors import DEVICE, perceptron, random, show, train
    from torch import distributed, nn
    from torch.distributed.fsdp import fully_shard

    number = int(os.environ["RANK"])
    torch.cuda.set_device(0)
    distributed.init_process_group(
        "nccl", store, timeout=timedelta(seconds=TIMEOUT), world_size=2, rank=number
    )
    model = nn.Sequential(*perceptron(), nn.BatchNorm1d(64), nn.Dropout(0.1)).to(DEVICE)
    if kind == "ddp":
        # Several buckets, so that reducing one overlaps the rest of the backward pass.
        model = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.01)
    else:
        fully_shard(model[0])
        fully_shard(model)
    torch.manual_seed(number + 1)
    losses, *weights = train(model, (random(16, 64) for _ in range(int(steps))))
    weights = [each.to_local() if kind == "fsdp" else each for each in weights]
    show(f"rank {number}", [losses, *weights, *model.buffers(), torch.cuda.get_rng_state()])
    distributed.destroy_process_group()


def ddp(steps=REPEATS):
    launch("ddp", steps)


def fsdp(steps=REPEATS):
    launch("fsdp", steps)


if __name__ == "__main__":
    run_named_function()

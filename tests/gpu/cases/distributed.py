"""Two ranks that share one GPU and talk over the loopback interface."""

import os
import subprocess
import sys
import tempfile
from datetime import timedelta

from case import REPEATS, run_named_function

TIMEOUT = 60
LIMITED = ["timeout", "--foreground", "-k5", str(TIMEOUT)]


def launch(kind):
    with tempfile.TemporaryDirectory() as folder:
        ranks = [
            subprocess.Popen(
                [*LIMITED, sys.executable, sys.argv[0], "rank", kind, f"file://{folder}/store"],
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


def rank(kind, store):
    import torch
    from tensors import perceptron, random, show, train
    from torch import distributed
    from torch.distributed.fsdp import fully_shard

    number = int(os.environ["RANK"])
    torch.cuda.set_device(0)
    distributed.init_process_group(
        "nccl", store, timeout=timedelta(seconds=TIMEOUT), world_size=2, rank=number
    )
    model = perceptron()
    if kind == "ddp":
        model = torch.nn.parallel.DistributedDataParallel(model)
    else:
        fully_shard(model[0])
        fully_shard(model)
    torch.manual_seed(number + 1)
    losses, *weights = train(model, (random(16, 64) for _ in range(REPEATS)))
    show(f"rank {number}", [losses, *(w.to_local() if kind == "fsdp" else w for w in weights)])
    distributed.destroy_process_group()


def ddp():
    launch("ddp")


def fsdp():
    launch("fsdp")


if __name__ == "__main__":
    run_named_function()

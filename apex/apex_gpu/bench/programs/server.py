"""An inference server: spawned workers that replay CUDA graphs, and a client with idle gaps."""

import hashlib
import itertools
import multiprocessing
import random
import time
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from apex_gpu.bench.programs.interface import Settings, Workload

WORKERS = 2
BATCH_SIZES = (1, 2, 4, 8, 16)
WORDS, LENGTH = 32000, 64
MEAN_GAP_SECONDS = 0.0003
# Long enough for caches to cool and threads to sleep, and frequent enough to reach the p99.
IDLE_SECONDS, IDLE_SHARE = 0.02, 0.02


def work(settings: Settings, connection: Connection) -> None:
    """Pads each request to the next batch size that has a graph. The rest is eager."""
    import torch
    from torch import nn

    from apex_gpu.bench.programs.torch_script import Script, captured

    script = Script(settings)
    torch.set_grad_enabled(False)
    width, layers = settings.size((512, 6), (16, 1))
    with script.device:
        layer = nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True)
        parts = nn.Embedding(WORDS, width), nn.TransformerEncoder(layer, layers)
        model = nn.Sequential(*parts, nn.Linear(width, 100)).to(torch.bfloat16).eval()
        tokens = torch.zeros(max(BATCH_SIZES), LENGTH, dtype=torch.long)

    def forward_for(size: int) -> Any:
        def forward() -> Any:
            return model(tokens[:size])

        ready = captured(forward) if script.on_gpu else forward
        ready()
        return ready

    forwards = {size: forward_for(size) for size in BATCH_SIZES}
    workload = script.workload(forwards[1])
    connection.send((workload.gpu_name, workload.gpu_uuid, workload.framework))
    while True:
        try:
            request = np.frombuffer(bytearray(connection.recv_bytes()), np.int64)
        except EOFError:
            return
        rows = len(request) // LENGTH
        tokens[:rows].copy_(torch.from_numpy(request).view(rows, LENGTH))
        logits = forwards[min(size for size in BATCH_SIZES if size >= rows)]()
        best = logits[:rows].float().mean(1).softmax(-1).topk(5)
        connection.send_bytes(best.values.cpu().numpy().tobytes())


def serving(settings: Settings) -> Workload:
    """A step is a gap and then one request. Its output is a hash of every answer so far."""
    spawn, connections = multiprocessing.get_context("spawn"), []
    for _ in range(WORKERS):
        near, far = spawn.Pipe()
        spawn.Process(target=work, args=(settings, far)).start()
        far.close()
        connections.append(near)
    (gpu_name, gpu_uuid, framework), *_ = (each.recv() for each in connections)
    chance, texts, answers = random.Random(0), np.random.default_rng(0), hashlib.sha256()
    next_worker, latencies = itertools.cycle(connections), []

    def step() -> Any:
        rows = chance.randint(1, chance.choice(BATCH_SIZES))
        request, connection = texts.integers(WORDS, size=rows * LENGTH), next(next_worker)
        is_idle = chance.random() < IDLE_SHARE
        time.sleep(IDLE_SECONDS if is_idle else chance.expovariate(1 / MEAN_GAP_SECONDS))
        start = time.perf_counter()
        connection.send_bytes(request.tobytes())
        answer = connection.recv_bytes()
        latencies.append(time.perf_counter() - start)
        if not np.isfinite(np.frombuffer(answer, np.float32)).all():
            raise ArithmeticError("an answer is not finite")
        answers.update(answer)
        return np.frombuffer(answers.digest(), np.uint8)

    def close() -> None:
        for each in connections:
            each.close()

    setting = gpu_name, gpu_uuid, framework
    return Workload(step, lambda: None, list, np.asarray, *setting, None, latencies, close)

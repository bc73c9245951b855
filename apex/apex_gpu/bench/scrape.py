"""Times Prometheus scrapes of a real `apex serve` that follows made-up processes."""

import gzip
import http.client
import random
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from statistics import median

import psutil

from apex_gpu.bench.control_plane import APEX, NAMES, STEP_LAUNCHES, STEPS_A_BATCH, training_batches
from apex_gpu.bench.sandbox import empty_sandbox
from apex_gpu.bench.synthetic import SyntheticProcess
from apex_gpu.errors import ApexError
from apex_gpu.support.text import duration, size
from apex_gpu.views.metrics import PUBLISH_SECONDS

PROCESSES, GPUS, SCRAPES = 64, 8, 25
WARM_UP_ROUNDS = 3


def announced_address(greeting: str) -> str:
    if not (found := re.search(r"http://([^/]+)", greeting)):
        raise ApexError(f"apex serve did not start: {greeting}")
    return found[1]


def scrape(address: str) -> tuple[float, bytes]:
    """From connecting to the last byte, compressed as Prometheus asks for it."""
    start = time.perf_counter()
    with closing(http.client.HTTPConnection(address, timeout=60)) as connection:
        connection.request("GET", "/metrics", headers={"Accept-Encoding": "gzip"})
        body = connection.getresponse().read()
    return time.perf_counter() - start, gzip.decompress(body)


def _measure(folder: Path, server: psutil.Popen, count: int, scrapes: int) -> Iterator[str]:
    address = announced_address(server.stderr.readline())
    processes = [
        SyntheticProcess(folder, NAMES, job=b"benchmark", rank=rank, world_size=count)
        for rank in range(count)
    ]
    batches = training_batches()

    def next_round() -> tuple[float, bytes]:
        batch = next(batches)
        for process in processes:
            process.write(batch)
        # Long enough that no scrape is answered from the last one's text, and at any moment of
        # the server's cycle, so that some scrapes compete with its analysis.
        time.sleep(PUBLISH_SECONDS * random.uniform(1.5, 2.5))
        return scrape(address)

    for _ in range(WARM_UP_ROUNDS):
        next_round()
    start, cpu_at_start = time.monotonic(), sum(server.cpu_times()[:2])
    seconds, bodies = zip(*(next_round() for _ in range(scrapes)), strict=True)
    elapsed, cpu = time.monotonic() - start, sum(server.cpu_times()[:2]) - cpu_at_start
    series = [line for line in bodies[-1].splitlines() if not line.startswith(b"#")]
    seen = sum(line.startswith(b"apex_steps_total") for line in series)
    rate = count * scrapes * STEP_LAUNCHES * STEPS_A_BATCH / elapsed
    yield f"{seen} of {count} processes seen stepping, in {len(series):,} series"
    usual, worst = duration(median(seconds)), duration(max(seconds))
    yield f"a scrape takes {usual} (median of {scrapes}), and at most {worst}"
    yield (
        f"apex serve at {rate:,.0f} launches a second in all: {cpu / elapsed:.0%} of a core, "
        f"{size(server.memory_info().rss)} of memory"
    )


def measurements(processes: int = PROCESSES, scrapes: int = SCRAPES) -> Iterator[str]:
    """One line for each result, as it comes."""
    yield f"apex serve, on made-up records and {GPUS} simulated GPUs:"
    with empty_sandbox() as sandbox:
        env, command = sandbox.env | {"APEX_SIM_DEVICES": str(GPUS)}, [*APEX, "serve", "--port=0"]
        with psutil.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as server:
            try:
                yield from _measure(sandbox.folder, server, processes, scrapes)
            finally:
                server.terminate()

"""Benchmarks of the Python side, on made-up records: no GPU is involved."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil

from apex_gpu.analysis.recording import RECORDING_SUFFIX
from apex_gpu.analysis.recording.writer import Recorder
from apex_gpu.bench.synthetic import SyntheticProcess
from apex_gpu.own_python import apex_command
from apex_gpu.ring.folder import Run, create_own_folder
from apex_gpu.ring.layout import RECORD, Kind, Records
from apex_gpu.ring.segment import Segment
from apex_gpu.services.monitor import Monitor
from apex_gpu.support.text import duration, size

APEX = apex_command()
NAMES = ["", "cuStreamSynchronize", *(f"_Z9kernel{index:03}Pf" for index in range(200))]
LAUNCHES = 10_000_000
STEP_LAUNCHES, STEPS_A_BATCH = 1000, 8
RATE = 200_000
LIVE_SECONDS = 20
SAMPLED_SHARE = 1 / 200


def training_batches() -> Iterator[Records]:
    """Steps with repeated layers, a synchronisation, GPU samples and noisy times, for ever."""
    random = np.random.default_rng(0)
    forward, backward = random.integers(2, 80, 25), random.integers(60, 150, 50)
    own = random.integers(2, len(NAMES), STEP_LAUNCHES - 12 * 75)
    step = np.zeros(STEP_LAUNCHES + 1, RECORD)
    step["kind"] = [Kind.LAUNCH] * STEP_LAUNCHES + [Kind.SYNC]
    step["subject"] = np.concatenate([np.tile(forward, 12), np.tile(backward, 12), own, [1]])
    step["amount"][:-1] = random.integers(1, 4096, STEP_LAUNCHES)
    now = 0
    while True:
        calls = np.tile(step, STEPS_A_BATCH)
        calls["time"] = now + random.integers(2000, 8000, len(calls)).cumsum()
        calls["duration"] = random.integers(80, 300, len(calls))
        now = int(calls["time"][-1])
        samples = calls[(random.random(len(calls)) < SAMPLED_SHARE) & (calls["subject"] > 1)]
        samples["kind"], samples["amount"] = (
            Kind.GPU_TIME,
            random.integers(1000, 3000, len(samples)),
        )
        yield np.concatenate([calls, samples]).astype(RECORD)


def batches_of(launches: int) -> Iterator[Records]:
    batches = training_batches()
    for _ in range(launches // (STEP_LAUNCHES * STEPS_A_BATCH)):
        yield next(batches)


def measure_reader(launches: int) -> Iterator[str]:
    """Only the readers' time counts."""
    run = Run()
    process = SyntheticProcess(create_own_folder(), NAMES, run.id)
    segment, records, copying, analysing = Segment(process.path), 0, 0.0, 0.0
    with Monitor(run=run, read_gpus=False) as monitor:
        for batch in batches_of(launches):
            process.write(batch)
            start = time.process_time()
            records += len(segment.read_records())
            middle = time.process_time()
            monitor.poll()
            copying += middle - start
            analysing += time.process_time() - middle
        start = time.process_time()
        monitor.final_snapshot()
        analysing += time.process_time() - start
    process.path.unlink()
    yield f"reader alone: {records / copying / 1e6:,.0f} million records a CPU second"
    yield f"reader with all analysis: {records / analysing / 1e6:.1f} million records a CPU second"


def write_steadily(seconds: float) -> None:
    """The job of `measure_live`: it writes at a steady rate, and watches its control plane."""
    process = SyntheticProcess(create_own_folder(), NAMES, os.environ["APEX_RUN"])
    time.sleep(1)  # The control plane's imports are not what is measured.
    supervisor = psutil.Process(os.getppid())
    family = [supervisor, *(each for each in supervisor.children() if each.pid != os.getpid())]

    def cpu_seconds() -> float:
        return sum(sum(each.cpu_times()[:2]) for each in family)

    start, cpu_at_start, memory = time.monotonic(), cpu_seconds(), []
    for index, batch in enumerate(batches_of(int(RATE * seconds)), 1):
        process.write(batch)
        memory.append(max(each.memory_info().rss for each in family))
        time.sleep(max(0, start + index * STEP_LAUNCHES * STEPS_A_BATCH / RATE - time.monotonic()))
    share = (cpu_seconds() - cpu_at_start) / (time.monotonic() - start)
    half = len(memory) // 2
    print(json.dumps([share, max(memory[:half]), max(memory[half:])]))


def measure_live(folder: Path, seconds: float) -> Iterator[str]:
    report = folder / "report.json"
    job = [sys.executable, "-c", f"from {__spec__.name} import write_steadily as w; w({seconds})"]
    for label, options in (("", []), (", recording", ["--record", str(folder / "live")])):
        command = [*APEX, "run", "--quiet", "--report", str(report), *options, "--", *job]
        share, early, late = json.loads(subprocess.check_output(command))
        dropped = json.loads(report.read_text())["records_dropped"]
        yield (
            f"control plane at {RATE:,} launches a second{label}: {share:.1%} of a core, "
            f"{dropped:,} records dropped; peak memory {size(early)} in the first "
            f"{duration(seconds / 2)} and {size(late)} in the next"
        )


def measure_report(folder: Path, launches: int) -> Iterator[str]:
    run, path = Run(), folder / f"large{RECORDING_SUFFIX}"
    process, recorder = SyntheticProcess(create_own_folder(), NAMES, run.id), Recorder(path)
    with Monitor(run=run, read_gpus=False, listener=recorder.add) as monitor:
        for batch in batches_of(launches):
            process.write(batch)
            monitor.poll()
        process.end()
        monitor.poll()
    recorder.close(0)

    start = time.monotonic()
    with psutil.Popen([*APEX, "report", "--json", str(path)], stdout=subprocess.PIPE) as child:
        report = json.loads(child.stdout.read())
        peak = os.wait4(child.pid, 0)[2].ru_maxrss * 1024
    yield (
        f"apex report on {report['launches']:,} launches: {duration(time.monotonic() - start)}, "
        f"peak memory at most {size(peak)}, {report['steps']:,} of {launches // STEP_LAUNCHES:,} "
        f"steps found; the recording takes {path.stat().st_size / launches:.1f} bytes a launch"
    )


def measurements() -> Iterator[str]:
    """One line for each result, as it comes."""
    yield "The control plane, on made-up records:"
    with tempfile.TemporaryDirectory() as folder:
        yield from measure_reader(LAUNCHES)
        yield from measure_live(Path(folder), LIVE_SECONDS)
        yield from measure_report(Path(folder), LAUNCHES)

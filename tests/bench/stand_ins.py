"""`apex` with benchmark programs that need no PyTorch, as the simulator cannot run it."""

import itertools
import os
import time

import numpy as np

from apex_gpu.bench.programs.interface import Workload
from apex_gpu.job.demo import program as demo

LAUNCHES_PER_STEP = 4 * len(demo.STEP)
STALLED_STEPS, STALL_SECONDS = (4, 8), 1.0


def counting(settings):
    """Its weight counts the steps. FAULT chooses a way to go wrong."""
    fault, weight = os.environ.get("FAULT"), np.zeros(1)

    def step():
        print("a library's chatter")
        time.sleep(0.002)
        weight[0] += 1
        if weight[0] > 1:
            if fault == "crash":
                raise RuntimeError("out of \x1b[31mmemory")
            if fault == "hang":
                time.sleep(1000)
            weight[0] += {"wrong": 0.5, "random": os.getpid(), "nan": np.nan}.get(fault, 0)
        return np.ones(1)

    return Workload(step, lambda: None, lambda: [weight], np.asarray, "none", None, "numpy")


def tracing(settings):
    """Compiled, it stalls in two steps and is then four times as fast. Outputs count the steps."""
    steps = itertools.count(1)

    def step():
        number = next(steps)
        if settings.peer and number in STALLED_STEPS:
            time.sleep(STALL_SECONDS)
        time.sleep(0.005 if settings.peer and number > max(STALLED_STEPS) else 0.02)
        return np.array([number])

    return Workload(step, lambda: None, list, np.asarray, "none", None, "numpy")


def replayed(settings):
    """One output in the middle goes wrong: where replay is forced, or in every process."""
    fault, steps = os.environ.get("FAULT"), itertools.count(1)
    forced = os.environ.get("APEX_GRAPHS") == "always"
    error = {"wrong": forced * 0.5, "random": os.getpid() / 2**30}.get(fault, 0)

    def step():
        number = next(steps)
        time.sleep(0.005)
        if fault == "crash" and forced:
            raise RuntimeError("a capture failed")
        return np.array([0 if fault == "constant" else number + error * (number == 5)])

    return Workload(step, lambda: None, list, np.asarray, "none", None, "numpy")


def job(settings):
    def step():
        time.sleep(settings.scale)
        return np.array([len(os.environ.get("FAULT", ""))])

    return Workload(step, lambda: None, list, np.asarray, "none", None, "numpy")


def launching(settings):
    def step():
        return demo.main(4)["values"]

    def profile(work):
        work()
        return [(name, 30e-6) for name, _ in demo.STEP * 4 * 3]

    return Workload(step, lambda: None, list, np.asarray, "simulated", None, "driver", profile)


def serving(settings):
    """One request in fifty is reported as slow."""
    latencies, requests = [], itertools.count()

    def step():
        latencies.append(0.5 if next(requests) % 50 == 0 else 0.001)
        return np.ones(1)

    return Workload(step, lambda: None, list, np.asarray, "none", None, "numpy", None, latencies)


if __name__ == "__main__":
    from apex_gpu import cli
    from apex_gpu.bench import catalog, endurance, runner

    def stand_in(name, builder, needs=(), **options):
        builder = f"bench.stand_ins:{builder}"
        return catalog.Program(name, catalog.LAUNCH_BOUND, "a stand-in", builder, needs, **options)

    catalog.PROGRAMS += (
        stand_in("counting", "counting"),
        stand_in("copies", "counting", copies=2, one_core=True),
        stand_in("random", "counting", environment={"FAULT": "random"}),
        stand_in("nan", "counting", environment={"FAULT": "nan"}),
        stand_in("broken", "counting", environment={"FAULT": "crash"}),
        stand_in("absent", "counting", needs=("a_module_that_is_absent",)),
        stand_in("tracing", "tracing", peers=("compile",)),
        stand_in("launching", "launching"),
        stand_in("profiled", "launching", needs=("torch",)),
    )
    runner.ARCHITECTURES = [
        stand_in(fault, "replayed", environment={"FAULT": fault})
        for fault in ("none", "wrong", "random", "crash", "constant")
    ]
    runner.WHOLE_PROGRAMS = [stand_in("job", "job")]
    endurance.SERVER = stand_in("server", "serving")
    cli.main()

"""torch.profiler, as a witness of what was launched and by whom."""

import json
import tempfile
from pathlib import Path

import torch
from case import REPEATS, note, run_named_function
from tensors import churn, perceptron, random, show, small_convnet, train
from torch.profiler import ProfilerActivity, profile


def work():
    results = train(small_convnet(), (random(8, 3, 16, 16) for _ in range(REPEATS)))
    results += train(perceptron(), (random(32, 64) for _ in range(REPEATS)))
    return results + [torch.fft.rfft(random(4, 256)).abs() for _ in range(REPEATS)]


def traced(function):
    """Returns the function's result and the trace's events."""
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiler:
        result = function()
        torch.cuda.synchronize()
    with tempfile.TemporaryDirectory() as folder:
        profiler.export_chrome_trace(f"{folder}/trace.json")
        return result, json.loads(Path(folder, "trace.json").read_bytes())["traceEvents"]


def of_kind(events, kind):
    return [event for event in events if event.get("cat") == kind]


def unprofiled():
    show("work", work())


def profiled():
    results, events = traced(work)
    show("work", results)
    note("kernels", len(of_kind(events, "kernel")))


def late_profiler():
    value, weight = random(64, 64), random(64, 64) / 8

    def step():
        return [churn(value) @ weight for _ in range(REPEATS)]

    before = step()
    torch.cuda.synchronize()
    during, events = traced(step)
    show("late", before + during + step())
    operators = {each["args"]["External id"]: each["name"] for each in of_kind(events, "cpu_op")}
    kernels = sorted(of_kind(events, "kernel"), key=lambda event: event["ts"])
    assert kernels
    for kernel in kernels:
        print(operators.get(kernel["args"].get("External id")), kernel["name"][:60])


if __name__ == "__main__":
    run_named_function()

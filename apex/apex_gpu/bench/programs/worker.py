"""Steps one program on request: a line of JSON in, a line of JSON out.

python -m apex_gpu.bench.programs.worker MODULE:FUNCTION SETTINGS
"""

import hashlib
import importlib
import itertools
import json
import os
import sys
import time
from collections.abc import Iterable
from typing import Any

import numpy as np

from apex_gpu.bench.programs.interface import Settings, Workload


class Worker:
    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.output: Any = None
        self.steps = 0
        self.kept: list[Any] = []  # earlier outputs, which the digest covers too

    def run(self, steps: int, lead_in: int = 0, keep: bool = False) -> dict[str, Any]:
        """The lead-in steps are not timed: they refill the caches that other contenders used."""
        began = time.perf_counter()
        self._advance(lead_in)
        start = time.perf_counter()
        self._advance(steps)
        end = time.perf_counter()
        if keep:
            # A copy, as a hand-captured graph overwrites its output.
            self.kept.append(np.array(self.workload.to_numpy(self.output)))
        return {"seconds": end - start, "busy_seconds": end - began, "steps": self.steps}

    def check(self, steps: int) -> dict[str, Any]:
        """Holds every output until the end, so that one that a later step overwrites shows."""
        start = time.perf_counter()
        outputs = [self.workload.step() for _ in range(steps)]
        self.workload.wait()
        seconds = time.perf_counter() - start
        self.output, self.steps = outputs[-1], self.steps + steps
        self.kept += map(self.workload.to_numpy, outputs)
        return {
            "seconds": seconds,
            "first_digest": _hashed(self.kept[:1])["digest"],
            "outputs_change": not any(map(np.array_equal, self.kept, self.kept[1:])),
            **self.digest(weights=True),
        }

    def run_for(self, seconds: float) -> dict[str, Any]:
        start, before = time.perf_counter(), self.steps
        while time.perf_counter() < start + seconds:
            self.output = self.workload.step()
            self.steps += 1
        self.workload.wait()
        step_seconds = (time.perf_counter() - start) / max(1, self.steps - before)
        return {"steps": self.steps, "step_seconds": step_seconds}

    def profile(self, steps: int) -> dict[str, Any]:
        assert self.workload.profile
        return {"kernels": self.workload.profile(lambda: self._advance(steps))}

    def take_latencies(self) -> dict[str, Any]:
        seconds = self.workload.latencies.copy()
        self.workload.latencies.clear()
        return {"seconds": seconds}

    def digest(self, weights: bool) -> dict[str, Any]:
        tensors = [self.output, *(self.workload.weights() if weights else [])]
        arrays = itertools.chain(self.kept, map(self.workload.to_numpy, tensors))
        return {**_hashed(arrays), "steps": self.steps}

    def describe(self) -> dict[str, Any]:
        fields = ("gpu_name", "gpu_uuid", "framework")
        setting = {name: getattr(self.workload, name) for name in fields}
        return {"pid": os.getpid(), "time": time.monotonic(), **setting}

    def _advance(self, steps: int) -> None:
        step = self.workload.step
        for _ in range(steps):
            self.output = step()
        self.workload.wait()
        self.steps += steps


def _hashed(arrays: Iterable[Any]) -> dict[str, Any]:
    digest, finite = hashlib.sha256(), True
    for array in map(np.ascontiguousarray, arrays):
        digest.update(array.data)
        finite = finite and bool(np.isfinite(array).all())
    return {"digest": digest.hexdigest()[:16], "finite": finite}


def main(builder: str, settings: str) -> None:
    # Whatever libraries print goes to stderr, apart from the replies.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    # A folder here with a library's name, such as `apex`, must not be taken for that library.
    sys.path = [entry for entry in sys.path if entry != os.getcwd()]
    module, function = builder.split(":")
    build = getattr(importlib.import_module(module, __package__), function)
    worker = Worker(build(Settings(**json.loads(settings))))
    for line in sys.stdin:
        method, arguments = json.loads(line)
        print(json.dumps(getattr(worker, method)(**arguments)), file=replies)
    worker.workload.close()


if __name__ == "__main__":
    main(*sys.argv[1:])

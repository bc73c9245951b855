"""Waits until a job has done some steps in steady state.

    with StepWatch() as watch:
        job = subprocess.Popen(["apex", "run", "--", ...], env={**os.environ, **watch.environment})
        steady = watch.wait(100, lambda: job.poll() is None)

The job must have the shim in it; `apex run --observe` does for a baseline.
"""

import time
from collections.abc import Callable
from statistics import fmean
from typing import NamedTuple

from apex_gpu.model.snapshot import Snapshot
from apex_gpu.ring.folder import Run
from apex_gpu.services.monitor import UPDATE_SECONDS, Monitor

WARM_UP_STEPS = 5
# Until a long step has repeated a few times, its layers look like steps.
ENOUGH_LAUNCHES, ENOUGH_SECONDS = 32_768, 10.0
# For `graphs` to trace the job's calls, or to give up.
TRACING_SECONDS = 30.0


class SteadyState(NamedTuple):
    steps: int  # how many were averaged: the latest, and 128 at most
    step_seconds: float
    step_joules: float | None  # an estimate, which needs a second or so of steps
    snapshot: Snapshot


class StepWatch:
    def __init__(self) -> None:
        self._run = Run()
        self.environment = {"APEX_RUN": self._run.id}

    def __enter__(self) -> "StepWatch":
        self._run.hold()
        return self

    def __exit__(self, *_: object) -> None:
        self._run.release()

    def wait(self, steps: int, is_running: Callable[[], bool]) -> SteadyState | None:
        """If the job ends first, returns the steps that it did, or None if it had none."""
        first_seen, warm_up = None, WARM_UP_STEPS
        with Monitor(run=self._run) as monitor:
            while is_running():
                monitor.watch(UPDATE_SECONDS)
                process = monitor.snapshot().busiest
                if process is None or process.steps is None:
                    continue
                first_seen = first_seen or time.monotonic()
                seconds = time.monotonic() - first_seen
                is_tracing = process.state.features["graphs"].reason == "not_replayed"
                if is_tracing and seconds < TRACING_SECONDS:
                    warm_up = process.steps.count + WARM_UP_STEPS
                is_enough = process.work >= ENOUGH_LAUNCHES or seconds >= ENOUGH_SECONDS
                if is_enough and process.steps.count >= steps + warm_up:
                    break
            snapshot = monitor.final_snapshot()
        if snapshot.busiest is None or (found := snapshot.busiest.steps) is None:
            return None
        latest = found.recent_seconds[-steps:]
        joules = snapshot.energy.joules_per_step if snapshot.energy else None
        return SteadyState(len(latest), fmean(latest), joules, snapshot)

"""Turns the latest snapshot into Prometheus's text format."""

import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, NamedTuple

from prometheus_client import generate_latest
from prometheus_client.metrics_core import Metric as Family

from apex_gpu.model.figures import GOVERNOR_FIGURES, GPU_FIGURES, PROCESS_FIGURES, Figure
from apex_gpu.model.snapshot import Governing, Gpu, Snapshot
from apex_gpu.ring.state import Identity
from apex_gpu.support.text import printable

# A hung driver can block NVML, and so the monitor. Its last figures must not pass for new ones.
STALE_SECONDS = 30.0

Labels = dict[str, str]

STEP_FIGURE: Figure[int] = Figure(int, "apex_steps_total", "Steps seen by this exporter.")
OWN_FIGURES: list[Figure["Published"]] = [
    Figure(
        lambda published: published.age,
        "apex_snapshot_age_seconds",
        f"Age of these figures. After {STALE_SECONDS:.0f} seconds the others are left out.",
    ),
    Figure(
        lambda published: len(published.snapshot.problems),
        "apex_problems",
        "Files and GPUs that could not be read; the exporter's log names them.",
    ),
    Figure(
        lambda published: published.snapshot.unwatched,
        "apex_unwatched_processes",
        "Processes under APEX that have no series, as they could make no segment.",
        ("reason",),
    ),
]


class StepCount(NamedTuple):
    """The analysis may revise its count downwards, which Prometheus would take for a restart."""

    latest: int = 0
    total: int = 0

    def advanced_to(self, count: int) -> "StepCount":
        return StepCount(count, self.total + max(0, count - self.latest))


class Published(NamedTuple):
    snapshot: Snapshot
    steps: dict[str, StepCount]  # by Identity.id
    monotonic_time: float

    @property
    def age(self) -> float:
        return time.monotonic() - self.monotonic_time


class Exposition:
    """One thread publishes, and any may render. A snapshot that nobody scrapes costs little."""

    def __init__(self) -> None:
        self._latest = Published(Snapshot(0, [], [], None, [], []), {}, time.monotonic())
        self._rendering = threading.Lock()
        self._rendered: tuple[Published | None, bytes] = None, b""

    def publish(self, snapshot: Snapshot) -> None:
        steps = {}
        for process in snapshot.processes:
            key = process.identity.id
            if process.steps:
                before = self._latest.steps.get(key, StepCount())
                steps[key] = before.advanced_to(process.steps.count)
            elif key in self._latest.steps:
                steps[key] = self._latest.steps[key]
        self._latest = Published(snapshot, steps, time.monotonic())

    def render(self) -> bytes:
        with self._rendering:
            latest = self._latest
            own = _text(_families(OWN_FIGURES, [(_host_label(), latest)]))
            if latest.age > STALE_SECONDS:
                return own
            if self._rendered[0] is not latest:
                self._rendered = latest, _text(_snapshot_families(latest))
            return own + self._rendered[1]


def _snapshot_families(published: Published) -> Iterator[Family]:
    snapshot, steps = published.snapshot, published.steps
    live = [
        (_process_labels(each.identity), each) for each in snapshot.processes if each.state.alive
    ]
    counts = [
        (labels, steps[key].total) for labels, _ in live if (key := labels["process"]) in steps
    ]
    yield from _families(PROCESS_FIGURES, live)
    yield from _families([STEP_FIGURE], counts)
    yield from _families(GPU_FIGURES, [(_gpu_labels(gpu), gpu) for gpu in snapshot.gpus])
    yield from _families(GOVERNOR_FIGURES, list(_governed(snapshot)))


def _governed(snapshot: Snapshot) -> Iterator[tuple[Labels, Governing]]:
    live = [each for each in snapshot.governing if each.state != "ended"]
    for gpu in snapshot.gpus:
        # One series a GPU: where there are several statuses, all but one are holding still.
        statuses = [each for each in live if gpu.uuid in each.gpus]
        if status := min(statuses, key=lambda each: each.state == "holding", default=None):
            yield _gpu_labels(gpu), replace(status, gpus=[gpu.uuid])


def _host_label() -> Labels:
    return {"host": printable(os.uname().nodename)}


def _gpu_labels(gpu: Gpu) -> Labels:
    return _host_label() | {"gpu": str(gpu.index), "uuid": gpu.uuid}


def _process_labels(who: Identity) -> Labels:
    return {
        "host": printable(who.host),
        # Prometheus keeps `job` for its own scrape jobs.
        "job_id": printable(who.job or who.run),
        "rank": "" if who.rank is None else str(who.rank),
        "pid": str(who.pid),
        "process": who.id,
    }


def _label_value(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else printable(str(value))


def _families(
    figures: Sequence[Figure[Any]], subjects: Sequence[tuple[Labels, Any]]
) -> Iterator[Family]:
    for figure in (each for each in figures if each.metric):
        stem = figure.metric.removesuffix("_total")
        family = Family(stem, figure.help, "gauge" if stem == figure.metric else "counter")
        for labels, subject in subjects:
            reading = figure.read(subject)
            for key, value in reading.items() if isinstance(reading, Mapping) else [((), reading)]:
                if value is not None:
                    texts = map(_label_value, key if isinstance(key, tuple) else (key,))
                    more = dict(zip(figure.labels, texts, strict=True))
                    family.add_sample(figure.metric, labels | more, value)
        if family.samples:
            yield family


def _text(families: Iterator[Family]) -> bytes:
    return generate_latest(SimpleNamespace(collect=lambda: families))

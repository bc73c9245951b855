"""Turns the latest snapshot into Prometheus's text format."""

import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.metrics_core import Metric as Family

from apex_gpu.model.figures import (
    GOVERNOR_METRICS,
    GPU_METRICS,
    PROCESS_METRICS,
    Governed,
    Metric,
    Watched,
    top_kernels,
)
from apex_gpu.model.snapshot import Gpu, Snapshot
from apex_gpu.ring.state import Identity
from apex_gpu.support.text import printable

# A hung driver can block NVML, and so the monitor. Its last figures must not pass for new ones.
STALE_SECONDS = 30.0

Labels = dict[str, str]

OWN_METRICS: list[Metric["Published"]] = [
    Metric(
        "apex_snapshot_age_seconds",
        f"Age of these figures. After {STALE_SECONDS:.0f} seconds the others are left out.",
        lambda published: published.age,
    ),
    Metric(
        "apex_problems",
        "Files and GPUs that could not be read; the exporter's log names them.",
        lambda published: len(published.snapshot.problems),
    ),
    Metric(
        "apex_unwatched_processes",
        "Processes under APEX that have no series, as they could make no segment.",
        lambda published: published.snapshot.unwatched,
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
            before = self._latest.steps.get(process.identity.id)
            if process.steps:
                steps[process.identity.id] = (before or StepCount()).advanced_to(
                    process.steps.count
                )
            elif before:
                steps[process.identity.id] = before
        self._latest = Published(snapshot, steps, time.monotonic())

    def render(self) -> bytes:
        with self._rendering:
            latest = self._latest
            own = _text(_families(OWN_METRICS, [(_host_label(), latest)]))
            if latest.age > STALE_SECONDS:
                return own
            if self._rendered[0] is not latest:
                self._rendered = latest, _text(_snapshot_families(latest))
            return own + self._rendered[1]


def _snapshot_families(published: Published) -> Iterator[Family]:
    processes = []
    for process in published.snapshot.processes:
        if process.state.alive:
            steps = published.steps.get(process.identity.id)
            watched = Watched(process, top_kernels(process), steps.total if steps else None)
            processes.append((_process_labels(process.identity), watched))
    yield from _families(PROCESS_METRICS, processes)
    yield from _families(GPU_METRICS, [(_gpu_labels(gpu), gpu) for gpu in published.snapshot.gpus])
    yield from _families(GOVERNOR_METRICS, list(_governed(published.snapshot)))


def _governed(snapshot: Snapshot) -> Iterator[tuple[Labels, Governed]]:
    live = [each for each in snapshot.governing if each.state != "ended"]
    for gpu in snapshot.gpus:
        # One series a GPU: where there are several statuses, all but one are holding still.
        statuses = [each for each in live if gpu.uuid in each.gpus]
        if status := min(statuses, key=lambda each: each.state == "holding", default=None):
            yield _gpu_labels(gpu), Governed(gpu.uuid, status)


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


def _families(
    metrics: Sequence[Metric[Any]], subjects: Sequence[tuple[Labels, Any]]
) -> Iterator[Family]:
    for metric in metrics:
        stem = metric.name.removesuffix("_total")
        family = Family(stem, metric.help, "gauge" if stem == metric.name else "counter")
        for labels, subject in subjects:
            reading = metric.read(subject)
            for key, value in reading.items() if isinstance(reading, Mapping) else [((), reading)]:
                if value is not None:
                    texts = map(printable, key if isinstance(key, tuple) else (key,))
                    more = dict(zip(metric.labels, texts, strict=True))
                    family.add_sample(metric.name, labels | more, value)
        if family.samples:
            yield family


class _Collected(CollectorRegistry):
    def __init__(self, families: Iterator[Family]) -> None:
        super().__init__()
        self._families = families

    def collect(self) -> Iterator[Family]:
        return self._families


def _text(families: Iterator[Family]) -> bytes:
    return generate_latest(_Collected(families))

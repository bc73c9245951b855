"""Made-up programs, as the records that the shim would write for them."""

from dataclasses import replace

import numpy as np

from apex_gpu.analysis.builder import SnapshotBuilder
from apex_gpu.model.events import Update
from apex_gpu.ring.layout import KERNELS_IN_PART, RECORD, Kind
from apex_gpu.ring.state import Identity, State

START = 1_800_000_000
IDENTITY = Identity(
    id="1", pid=100, pid_namespace=1, uid=0, program="python", host="node", job="", run="",
    rank=None, world_size=1, driver_version=13000, simulated=True,
    start_ticks=0, start_unix_ns=START * 10**9, ticks_per_second=10**9,
)  # fmt: skip


def kernels(prefix, count):
    return [f"{prefix}{index}" for index in range(count)]


FORWARD = ["embed", *kernels("layer", 24) * 12, "norm", "head"]
BACKWARD = ["loss", "loss_grad", *kernels("grad", 40) * 12, "embed_grad", "adam", "adam", "decay"]
TRAIN = FORWARD + BACKWARD


class Trace:
    """Times are in microseconds."""

    def __init__(self, launch_gap=10, gpu_time=2, **identity):
        self.identity = replace(IDENTITY, **identity)
        self.launch_gap, self.gpu_time = launch_gap, gpu_time
        self.indices, self.rows, self.now = {"": 0}, [], 1000
        self.random = np.random.default_rng(1)

    def call(self, kind, name, took=0, amount=0, handle=0):
        subject = self.indices.setdefault(name, len(self.indices))
        self.rows.append(
            (int(self.now * 1e3), int(took * 1e3), handle, amount, subject, 0, kind, 0)
        )
        self.now += took

    def launch(self, names):
        for name, draw in zip(names, self.random.random(len(names)), strict=True):
            self.call(Kind.LAUNCH, name)
            self.now += self.launch_gap
            took = self.gpu_time(name) if callable(self.gpu_time) else self.gpu_time
            if took and draw < 0.05:
                self.call(Kind.GPU_TIME, name, amount=int(took * 1e3 * (0.8 + 8 * draw)))

    def sync(self, took=5):
        self.call(Kind.SYNC, "cuStreamSynchronize", took)

    def upload(self, took=5):
        self.call(Kind.COPY, "cuMemcpyHtoDAsync_v2", took, amount=4096)

    def replay(self, handle):
        self.call(Kind.GRAPH, "cuGraphLaunch", 8, handle=handle)

    def replay_kernels(self, names, gpu_time=None):
        """As `graphs` records it."""
        indices = [self.indices.setdefault(name, len(self.indices)) for name in names]
        for part, start in enumerate(range(0, len(names), KERNELS_IN_PART)):
            held = indices[start : start + KERNELS_IN_PART]
            name = " ".join(["replay", *map(str, held)])
            self.call(Kind.REPLAY, name, amount=len(held), handle=part)
        if gpu_time:
            self.call(Kind.GPU_TIME, "cuGraphLaunch", amount=int(gpu_time * 1e3))

    def updates(self, batch=50_000, alive_at_end=False):
        records, names = np.array(self.rows, RECORD), list(self.indices)
        for start in range(0, len(records), batch):
            so_far = records[: start + batch]
            launched = so_far["subject"][so_far["kind"] == Kind.LAUNCH]
            state = State(
                ticks=int(so_far["time"][-1]),
                alive=alive_at_end or len(so_far) < len(records),
                switched_off=False,
                gpus=["GPU-0"],
                counters={"launches": len(launched)},
                inline_launches={},
                deferred_launch_seconds=None,
                inline_launch_seconds=None,
                features={},
                calls=[],
                queue_depth=0,
                queue_age_seconds=0.0,
                records_dropped=0,
                name_launches=np.bincount(launched, minlength=len(names)).tolist(),
            )
            yield Update(self.identity, [] if start else names, 0, so_far[start:], state)

    def analysed(self, **options):
        return snapshot_of(self.updates(**options)).processes[0]


def snapshot_of(events, horizon=None):
    builder = SnapshotBuilder(horizon)
    for event in events:
        builder.add(event)
    return builder.snapshot(0, [])


def training(steps, **options):
    trace = Trace(**options)
    for _ in range(steps):
        trace.upload()
        trace.launch(TRAIN)
    return trace

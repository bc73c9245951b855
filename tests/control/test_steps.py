import random
from dataclasses import replace

import pytest

from apex_gpu.analysis.builder import SnapshotBuilder
from apex_gpu.analysis.window import CAPACITY
from apex_gpu.ring.layout import Kind
from control.traces import BACKWARD, FORWARD, TRAIN, Trace, kernels, snapshot_of, training


def steps_of(step, count, sync=False):
    trace = Trace()
    trace.launch(["fill", "normal"] * 80)
    for _ in range(count):
        trace.launch(step)
        if sync:
            trace.sync()
    return trace.analysed().steps


TOKEN = [*FORWARD, "argmax", "append"]
# As in nn.Transformer, where no kernel comes only once.
ENCODER_DECODER = [
    *["gemm", "attend", "gemm", "add", "norm", "relu", "gemm", "add", "norm"] * 6,
    "norm",
]
ENCODER_DECODER += [*[*kernels("decode", 14), "gemm", "add", "norm"] * 6, "norm"]
PROGRAMS = {
    "training": TRAIN,
    "inference": FORWARD,
    "bare inference": ["embed", *kernels("layer", 30) * 32, "head"],
    "long layers": [
        "embed",
        *kernels("f", 110) * 32,
        "loss",
        "seed",
        *kernels("b", 130) * 8,
        "adam",
    ],
    "recurrent": ["zero", *kernels("cell", 3) * 64, "loss", *kernels("grad", 8) * 64, "adam"],
    "encoder and decoder": ENCODER_DECODER,
    "shuffled": random.Random(0).choices(kernels("k", 12), k=300),
    "accumulation": [*(FORWARD + BACKWARD[:-3]) * 4, "clip", "norm2", "adam", "decay"],
}


@pytest.mark.parametrize("sync", [False, True])
@pytest.mark.parametrize("program", PROGRAMS)
def test_layers_are_not_taken_for_steps(program, sync):
    steps = steps_of(PROGRAMS[program], 60, sync)
    assert steps.launches == len(PROGRAMS[program])
    assert steps.count == pytest.approx(60, abs=1)
    assert steps.other_count == 0


def test_a_synchronisation_marks_the_step_of_a_uniform_loop():
    steps = steps_of(kernels("pointwise", 5) * 100, 80, sync=True)
    assert (steps.launches, steps.count) == (500, pytest.approx(80, abs=1))


def test_step_time_leaves_out_the_warm_up():
    trace = Trace()
    for step in range(12):
        trace.launch_gap = 500 if step < 2 else 10
        trace.launch(TRAIN)
    process = trace.analysed()
    assert process.steps.count == 12
    assert process.steps.seconds == pytest.approx(len(TRAIN) * 10e-6)
    assert process.time_use.seconds / process.time_use.launches == pytest.approx(10e-6)


@pytest.mark.parametrize("step", [TRAIN, kernels("small", 30)])
def test_an_occasional_synchronisation_is_not_a_step(step):
    trace = Trace()
    for index in range(200):
        trace.launch(step)
        if index % 10 == 0:
            trace.sync()
    assert trace.analysed().steps.count == 200


@pytest.mark.parametrize("sync_every", [10, 50, 200])
def test_step_time_holds_when_the_host_runs_ahead_of_the_gpu(sync_every):
    trace = Trace(launch_gap=1, gpu_time=30)
    for step in range(1, 201):
        trace.launch(TRAIN)
        if step % sync_every == 0:
            trace.sync(29 * len(TRAIN) * sync_every)
    process = trace.analysed()
    assert process.steps.seconds == pytest.approx(30e-6 * len(TRAIN), rel=0.03)
    assert process.verdict.kind == "GPU-bound"


def test_logging_is_not_a_step():
    trace = Trace()
    for index in range(100):
        trace.launch(TRAIN + ["mean", "scale"] * (index % 10 == 0))
    assert trace.analysed().steps.count == 100


@pytest.mark.parametrize("uploads", [False, True])
@pytest.mark.parametrize(("epochs", "train", "evaluate"), [(1, 100, 30), (3, 50, 20), (8, 30, 10)])
def test_evaluation_is_counted_apart(epochs, train, evaluate, uploads):
    trace = Trace()
    for _ in range(epochs):
        for step in [TRAIN] * train + [[*FORWARD, "argmax"]] * evaluate:
            if uploads:
                trace.upload()
            trace.launch(step)
        trace.sync()
    steps = trace.analysed().steps
    assert (steps.count, steps.launches) == (epochs * train, len(TRAIN))
    assert steps.other_count == pytest.approx(epochs * evaluate, abs=epochs)


@pytest.mark.parametrize("cycling", [False, True])
def test_changing_shapes_pick_other_kernels(cycling):
    trace, choose = Trace(), random.Random(0)
    for index in range(300):
        shape = index % 3 if cycling else choose.randrange(4)
        extra = [] if cycling else ["split_k"] * shape * 12
        trace.launch([f"{name}_{shape}" if name[-1] in "13" else name for name in TRAIN] + extra)
    assert trace.analysed().steps.count == 300


def test_sequences_of_varying_length():
    trace, choose = Trace(), random.Random(0)
    for _ in range(200):
        length = choose.randrange(25, 90)
        trace.upload()
        trace.launch(["zero", *kernels("cell", 3) * length, "loss", "seed"])
        trace.launch([*kernels("grad", 8) * length, "adam"])
    assert trace.analysed().steps.count == 200


@pytest.mark.parametrize(("tokens", "calls", "expected"), [(8, 30, 30), (100, 6, 600)])
def test_a_short_generation_is_a_step_and_a_long_one_is_many(tokens, calls, expected):
    trace = Trace()
    for _ in range(calls):
        trace.launch(kernels("prepare", 9))
        for _ in range(tokens):
            trace.launch(TOKEN)
            trace.sync()
    assert trace.analysed().steps.count == expected


@pytest.mark.parametrize(
    "handles",
    [
        lambda step: [7],
        lambda step: [random.Random(step).randrange(1, 30)],
        lambda step: [1 + step // 70 % 3],
        lambda step: [5, 9],
    ],
    ids=["one graph", "a graph for each batch size", "phases", "forward and backward"],
)
@pytest.mark.parametrize("sync_every", [1, 25, 10**6])
def test_graph_replays(handles, sync_every):
    trace = Trace()
    for step in range(1, 501):
        for handle in handles(step):
            trace.replay(handle)
        if step % sync_every == 0:
            trace.sync(300)
    assert trace.analysed().steps.count == pytest.approx(500, abs=1)


def test_piecewise_graphs_make_one_step():
    trace = Trace()
    for step in range(100):
        trace.upload()
        for piece in range(32):
            trace.replay(1000 * (step % 5) + 17 * piece % 32)
            trace.launch(["cache", "attention"])
        trace.launch(["logits", "softmax", "sample"])
    assert trace.analysed().steps.count == 100


def test_copies_on_the_device_do_not_mark_steps():
    trace = Trace()
    for _ in range(40):
        trace.launch(["embed"])
        for _ in range(32):
            trace.launch(kernels("layer", 20))
            trace.call(Kind.COPY, "cuMemcpyDtoDAsync_v2", 3)
        trace.launch(["head"])
    assert trace.analysed().steps.count == 40


def test_no_pattern_no_steps():
    trace = Trace()
    trace.launch(random.Random(0).choices(kernels("k", 50), k=20_000))
    process = trace.analysed()
    assert process.steps is None
    assert process.verdict.kind == "launch-bound"


@pytest.mark.parametrize("batch", [7_001, 10**7])
@pytest.mark.slow
def test_the_count_is_exact_across_many_windows(batch):
    count = 3 * CAPACITY // len(TRAIN)
    assert training(count).analysed(batch=batch).steps.count == count


def test_a_live_count_keeps_up():
    builder, counts = SnapshotBuilder(horizon=30), []
    for update in training(300, gpu_time=0).updates(batch=10 * (len(TRAIN) + 1), alive_at_end=True):
        builder.add(update)
        counts.append(builder.snapshot(0, []).processes[0].steps.count)
    assert counts == list(range(10, 301, 10))


def test_dropped_records_are_made_up_for_and_are_not_a_pause():
    updates = list(training(200).updates(batch=20_000))
    lost = updates.pop(3)
    updates[3] = replace(updates[3], lost=len(lost.records))
    process = snapshot_of(updates).processes[0]
    assert process.steps.count == pytest.approx(200, abs=1)
    assert process.time_use.idle_share == 0

import itertools

import pytest

from apex_gpu.analysis.builder import SnapshotBuilder
from apex_gpu.analysis.names import demangled, short_name
from apex_gpu.model.events import GpuReadings
from apex_gpu.model.snapshot import Gpu
from apex_gpu.ring.layout import Kind
from apex_gpu.views.summary import summary_lines
from control.traces import START, TRAIN, Trace, kernels, snapshot_of, training

STEP_MICROSECONDS = 10 * len(TRAIN)


def test_gpu_time_scales_samples_by_exact_counts():
    process = training(300, gpu_time=lambda name: 200 if name == "layer3" else 2).analysed()
    top = process.kernels[0]
    assert (top.name, top.launches) == ("layer3", 3600)
    assert top.gpu_seconds == pytest.approx(3600 * 200e-6, rel=0.03)
    busy = (12 * 200 + (len(TRAIN) - 12) * 2) / STEP_MICROSECONDS
    assert process.time_use.gpu_busy_share == pytest.approx(busy, rel=0.03)


@pytest.mark.parametrize(("long_samples", "mean"), [(1, 2e-6), (2, 102e-6)])
def test_a_lone_outlier_is_left_out_and_a_recurring_one_is_not(long_samples, mean):
    trace = Trace(gpu_time=0)
    trace.launch(["kernel"] * 1000)
    for index in range(20):
        trace.call(Kind.GPU_TIME, "kernel", amount=1_002_000 if index < long_samples else 2000)
    assert trace.analysed().kernels[0].mean_seconds == pytest.approx(mean)


def test_without_samples_gpu_time_is_unknown_not_zero():
    process = training(20, gpu_time=0).analysed()
    assert {kernel.gpu_seconds for kernel in process.kernels} == {None}
    assert process.time_use.gpu_busy_share is None
    assert "unknown" in process.verdict.evidence


def test_time_lost():
    trace = Trace()
    for _ in range(30):
        trace.upload(1000)
        trace.call(Kind.ALLOC, "cuMemAlloc_v2", 200)
        trace.launch(kernels("k", 200))
        trace.sync(2000)
        trace.call(Kind.FREE, "cuMemFree_v2", 300)
        trace.now += 4500
    use = trace.analysed().time_use
    shares = use.copy_share, use.sync_share, use.allocation_share, use.idle_share
    assert shares == pytest.approx((0.1, 0.2, 0.05, 0.45), abs=0.001)


def gpu_bound(trace, step):
    trace.gpu_time = 50
    trace.launch(TRAIN)
    trace.sync(4 * STEP_MICROSECONDS)


def gpu_bound_on_a_full_queue(trace, step):
    trace.gpu_time = trace.launch_gap = 1500
    trace.launch(kernels("gemm", 40))


def launch_bound(trace, step):
    trace.launch(TRAIN)
    trace.sync()


def launch_bound_with_a_checkpoint(trace, step):
    trace.launch(TRAIN)
    trace.now += 5e6 * (step == 30)


def sync_bound(trace, step):
    for name in kernels("k", 50):
        trace.launch([name])
        trace.sync(8)


def allocating(trace, step):
    trace.call(Kind.ALLOC, "cuMemAlloc_v2", 100)
    trace.launch(kernels("k", 10))
    trace.call(Kind.FREE, "cuMemFree_v2", 100)


def slow_loader(trace, step):
    trace.now += 20 * STEP_MICROSECONDS * (step % 8 == 0)
    trace.upload()
    trace.launch(TRAIN)


def long_graphs(trace, step):
    trace.replay(1)
    trace.sync(20_000)


@pytest.mark.parametrize(
    ("program", "verdict"),
    [
        (gpu_bound, "GPU-bound"),
        (gpu_bound_on_a_full_queue, "GPU-bound"),
        (long_graphs, "GPU-bound"),
        (launch_bound, "launch-bound"),
        (launch_bound_with_a_checkpoint, "launch-bound"),
        (sync_bound, "sync-bound"),
        (allocating, "sync-bound"),
        (slow_loader, "waiting for input"),
    ],
)
def test_verdict(program, verdict):
    trace = Trace()
    trace.launch(["initialise"])
    trace.now += 30e6
    for step in range(80):
        program(trace, step)
    assert trace.analysed().verdict.kind == verdict


def test_too_little_work_gets_no_verdict():
    trace = Trace()
    trace.launch(["only"] * 20)
    assert trace.analysed().verdict is None


@pytest.mark.slow
def test_a_live_verdict_follows_the_program():
    trace = Trace()
    for step in range(1000):
        (slow_loader if step < 800 else launch_bound)(trace, step)
    assert snapshot_of(trace.updates()).processes[0].verdict.kind == "waiting for input"
    assert snapshot_of(trace.updates(), horizon=1).processes[0].verdict.kind == "launch-bound"


def with_readings(traces, process_count, watts=300):
    for updates in zip(*(trace.updates(batch=20_000) for trace in traces), strict=True):
        yield from updates
        seconds = updates[0].state.ticks / 1e9
        fields = {"energy_joules": 5e6 + watts * seconds, "process_count": process_count}
        yield GpuReadings(START + seconds, [Gpu("GPU-0", 0, True, {}, **fields)])


@pytest.mark.parametrize(
    ("ranks", "listed", "shared"), [(1, 1, False), (1, 2, True), (2, 2, False)]
)
def test_energy_counts_each_gpu_once_and_says_when_it_is_shared(ranks, listed, shared):
    snapshot = snapshot_of(with_readings([training(300, id=str(n)) for n in range(ranks)], listed))
    energy = snapshot.energy
    assert energy.joules == pytest.approx(300 * energy.seconds)
    assert energy.seconds == pytest.approx(300 * STEP_MICROSECONDS / 1e6, abs=0.25)
    assert energy.joules_per_step == pytest.approx(300 * STEP_MICROSECONDS / 1e6, rel=0.01)
    assert energy.shared == shared
    assert ("whole device" in "\n".join(summary_lines(snapshot))) == shared
    assert snapshot.processes[0].energy.shared == (listed > 1)


@pytest.mark.parametrize(
    ("runs", "seconds"),
    [
        ([(0, 10), (3600, 3605)], 15),
        ([(3600, 3605), (0, 10)], 15),
        ([(5, 20), (0, 10), (2, 4)], 20),
    ],
)
def test_merged_recordings_count_the_energy_of_their_own_time_once(runs, seconds):
    builder = SnapshotBuilder()
    for start, end in runs:
        builder.add(next(iter(training(5, id=str(start)).updates(batch=10))))
        for now in range(start, end + 1):
            gpu = Gpu("GPU-0", 0, True, {}, energy_joules=5e6 + 300 * now)
            builder.add(GpuReadings(START + now, [gpu]))
        builder.finish()
    energy = builder.snapshot(START, []).energy
    assert (energy.joules, energy.seconds) == (300 * seconds, seconds)


def rank_updates(rank, host_gap=10, gpu_time=2, job="7", run=""):
    """Every rank's step takes 20 ms: what a rank does not use, it waits."""
    times = lambda name: 5000 if "nccl" in name and gpu_time == 2 else gpu_time  # noqa: E731
    where = {"rank": rank, "host": f"node{rank // 2}", "job": job, "run": run}
    trace = Trace(host_gap, times, id=f"{job}{run}{rank}", **where)
    for _ in range(60):
        trace.launch([*TRAIN, "ncclDevKernel_AllReduce"])
        trace.sync(20_000 - host_gap * (len(TRAIN) + 1))
    return trace.updates()


@pytest.mark.parametrize("slowness", [{"host_gap": 20}, {"gpu_time": 15}])
def test_the_straggler_is_the_rank_that_waits_least(slowness):
    ranks = [rank_updates(rank, **(slowness if rank == 2 else {})) for rank in range(4)]
    (straggler,) = snapshot_of(itertools.chain(*ranks)).stragglers
    assert (straggler.rank, straggler.host) == (2, "node1")


def test_even_ranks_and_other_jobs_are_not_stragglers():
    ranks = [rank_updates(0), rank_updates(1, host_gap=11), rank_updates(2, host_gap=20, job="8")]
    assert snapshot_of(itertools.chain(*ranks)).stragglers == []


def test_two_runs_with_one_job_id_are_not_compared():
    fast = [rank_updates(rank, run="a") for rank in (0, 1)]
    slow = [rank_updates(rank, host_gap=20, run="b") for rank in (1, 2)]
    assert snapshot_of(itertools.chain(*fast, *slow)).stragglers == []


def test_ranks_with_a_run_each_are_compared():
    ranks = [rank_updates(0, run="a"), rank_updates(1, host_gap=20, run="b")]
    assert [each.rank for each in snapshot_of(itertools.chain(*ranks)).stragglers] == [1]


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_ZN4demo5scaleEPjj", "scale"),
        ("ampere_sgemm_128x64_tn", "ampere_sgemm_128x64_tn"),
        ("_Z_not_really", "_Z_not_really"),
        ("f", "f"),  # which the demangler would take for the type `float`
        ("", "(unnamed)"),
        (
            "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_15CUDAFunctor_addIfEESt5array"
            "IPcLm3EEEEviT0_T1_",
            "vectorized_elementwise_kernel<4, CUDAFunctor_add<float>>",
        ),
    ],
)
def test_short_names(symbol, name):
    assert short_name(symbol) == name


def test_overloads_keep_distinct_names():
    trace = Trace(gpu_time=0)
    trace.launch(["_Z3addPf", "_Z3addPf", "_Z3addPd"])
    named = [(kernel.name, demangled(kernel.symbol)) for kernel in trace.analysed().kernels]
    assert named == [("add", "add(float*)"), ("add #2", "add(double*)")]

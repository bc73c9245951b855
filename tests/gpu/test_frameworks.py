"""Real libraries give the plain run's bits while every queued operation is held back."""

import pytest

from gpu.harness import LAG, python_case

# Each case repeats its work, so all but the first use of each shape can be deferred.
MOST = 0.25
SOME = 0.0


@pytest.mark.parametrize(
    ("case", "share_deferred"),
    [
        ("compilers:compile_default", SOME),
        ("libraries:cudnn", MOST),
        ("libraries:cufft_primes", SOME),
        ("libraries:cusolver", MOST),
        ("libraries:cusparse", MOST),
        ("compilers:compile_reduce_overhead", SOME),
        ("libraries:flash_attention", MOST),
        ("libraries:efficient_attention", MOST),
        ("libraries:cudnn_attention", MOST),
        ("ordering:side_streams", MOST),
        ("ordering:pinned_copies", MOST),
        ("ordering:event_queries", MOST),
        ("ordering:freed_memory", MOST),
        ("compilers:triton_kernel", MOST),
        ("processes:shared_tensors_and_events", SOME),
        ("processes:forked_workers", MOST),
    ],
)
def test_pytorch(runner, case, share_deferred):
    runner.same_bits_under_lag(python_case(case)).assert_deferred(share_deferred)


@pytest.mark.parametrize("setting", ["expandable_segments:True", "backend:cudaMallocAsync"])
def test_allocators(runner, setting):
    case = python_case("ordering:freed_memory")
    runner.same_bits_under_lag(case, {"PYTORCH_CUDA_ALLOC_CONF": setting}).assert_deferred(MOST)


def test_graph_capture(runner):
    outcome = runner.same_bits_under_lag(python_case("ordering:graph_capture"))
    outcome.assert_deferred()
    assert outcome.report["graph_launches"] > 0
    assert outcome.inline("capturing") > 0, outcome.account()


@pytest.mark.parametrize(
    "case", ["products", "scalars", "bias_and_epilogues", "settings", "streams", "threads"]
)
def test_matrix_calls(runner, case):
    outcome = runner.same_bits_under_lag(python_case(f"matrices:{case}"))
    assert outcome.report["blas_deferred"] > 0, outcome.account()


def test_cublas_with_only_its_launches_deferred(runner):
    outcome = runner.same_bits_under_lag(python_case("matrices:products"), {"APEX_DISABLE": "blas"})
    outcome.assert_deferred(MOST)
    assert outcome.report["blas_deferred"] == 0


def test_cupy(runner):
    case = python_case("other_frameworks:cupy_arrays", needs="cupy")
    runner.same_bits_under_lag(case).assert_deferred(MOST)


def test_jax(runner):
    outcome = runner.same_bits_under_lag(python_case("other_frameworks:jax_arrays", needs="jax"))
    # JAX keeps host functions in flight, and nothing may be deferred behind one.
    assert outcome.report["launches_deferred"] + outcome.inline("host_function") > 0, (
        outcome.account()
    )


def test_launch_count_equals_the_profilers(runner):
    profiled = runner.start("plain", python_case("profiling:profiled"))
    lagged = runner.start("apex", python_case("profiling:unprofiled"), LAG, under_apex=True)
    expected, outcome = profiled.finish(), lagged.finish()
    assert outcome.lines == expected.lines
    assert outcome.report["launches"] == int(expected.notes["kernels"]), outcome.account()
    outcome.assert_deferred(MOST)


def test_a_late_profiler_sees_true_attribution(runner):
    outcome = runner.same_bits_under_lag(python_case("profiling:late_profiler"))
    outcome.assert_deferred()
    assert outcome.inline("profiler") > 0, outcome.account()

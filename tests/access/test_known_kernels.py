import pytest

from access.known import BARRIERS, PLACES, RESOLVED, WIDENED, compile_image, launch


@pytest.mark.parametrize("name", RESOLVED)
def test_exact_answer(results, name):
    assert launch(results[name]) == RESOLVED[name]


@pytest.mark.parametrize("name", WIDENED)
def test_every_candidate_is_reported(results, name):
    assert launch(results[name]) == ("", WIDENED[name][1])


@pytest.mark.parametrize("n", [0, 1])
@pytest.mark.parametrize("name", BARRIERS)
def test_barrier(results, name, n):
    assert BARRIERS[name] in launch(results[name], n)


def test_aliased_and_interior_arguments(results):
    assert launch(results["add"], c=PLACES["a"] + 64) == ("ab", "a")


def test_a_stride_is_reported_beside_its_base(results):
    assert results["bytes"].writes == (8, 32)
    assert launch(results["bytes"], n=PLACES["c"]) == ("a", "bc")


def test_optional_buffer_left_out(results):
    assert launch(results["optional"], b=0) == ("", "a")


@pytest.mark.parametrize("name", ["add", "bytes", "selected", "rotated", "indexed"])
def test_pointer_into_unknown_memory(results, name):
    assert "no " in launch(results[name], b=0x7E00_0000_0000)


@pytest.mark.parametrize(
    "flags", ["-Xptxas=-O0", "-Xptxas=-O1", "-G", "-maxrregcount=32", "-rdc=true"]
)
def test_other_builds_lose_only_precision(tmp_path, analyse, flags):
    results = analyse(compile_image(tmp_path, "-cubin", "-arch=sm_90", flags).read_bytes())
    truths = RESOLVED | {name: ("", written) for name, (written, _) in WIDENED.items()}
    for name, result in results.items():
        outcome = launch(result)
        if not isinstance(outcome, str):
            assert name in truths, outcome
            for truth, found in zip(truths[name], outcome, strict=True):
                assert set(truth) <= set(found), name

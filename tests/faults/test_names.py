"""No kernel name can stall or crash a reader."""

import os
import signal

import pytest

from apex_gpu.analysis import names
from apex_gpu.analysis.names import demangled, short_name

DIGITS = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"


def bomb(function, doublings=35):
    """Each parameter is a pair of the one before: 400 bytes stand for half a terabyte."""
    pairs = "".join(f"S0_IS{each}_S{each}_E" for each in DIGITS[1 : 1 + doublings])
    return f"_Z{len(function)}{function}1A1BIS_S_E{pairs}"


@pytest.fixture(autouse=True)
def fresh_demangler():
    yield
    names._demangler_of.cache_clear()


def test_a_name_that_would_fill_memory_stays_mangled_and_the_next_is_read():
    assert demangled(bomb("f", 1)) == "f(A, B<A, A>, B<B<A, A>, B<A, A> >)"
    assert short_name(bomb("f")) == bomb("f")
    assert short_name("_Z5afterv") == "after"


def test_thousands_of_them_rest_the_demangler_for_a_while(monkeypatch):
    # The control plane starts it with signals blocked.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGPROF})
    try:
        assert all(short_name(bomb(f"f{each}")).startswith("_Z") for each in range(8000))
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    assert short_name("_Z8innocentv") == "_Z8innocentv"
    monkeypatch.setattr(names, "CRASHES_SECONDS", 0)
    assert short_name("_Z8innocentv") == "innocent"


def test_a_name_too_long_for_libstdcxx_shows_its_start():
    shapes = "".join(f"NS_9GemmShapeILi{size}ELi16EEE" for size in range(100))
    name = short_name(f"_ZN7cutlass6KernelINS_11ConvolutionI{shapes}EEEEvT_")
    assert name.startswith("Kernel<Convolution<GemmShape<0, 16>, GemmShape<1, 16>, ")
    assert name.endswith(", ...")


def test_a_forked_child_has_a_demangler_of_its_own():
    assert short_name("_Z6parentv") == "parent"
    parents = names._demangler_of(os.getpid())
    if not (child := os.fork()):
        os._exit(names._demangler_of(os.getpid()) is parents or short_name("_Z5childv") != "child")
    assert os.waitpid(child, 0)[1] == 0

"""What the agent spends, frees and reports."""

import gc
import inspect
import itertools
import pickle
import signal
import sys
import time
import types
import warnings
import weakref

import pytest
import torch

from agent import scenes
from agent.harness import compare, run
from agent.models import Net, batch, update
from agent.scenes import inference, learn
from apex_gpu.agent import case, dynamo, memory, owner, payoff, private
from apex_gpu.agent.cuda import Cuda
from apex_gpu.agent.errors import Mismatch, NoRoom, Refused
from apex_gpu.agent.graph import Graph
from apex_gpu.agent.launches import Kind, Launch, check_capturable, check_same
from apex_gpu.agent.site import Site
from apex_gpu.agent.tensors import CopyIn
from apex_gpu.agent.trampoline import Signature, Target


def calls(count, model=None, rows=lambda: 8):
    def scene():
        net = model or Net()
        with torch.no_grad():
            yield [net(batch(rows())) for _ in range(count)]

    return scene


def cases_of(agent):
    owners = [each for site in agent.all_sites() for each in site.owners.values()]
    return [case for each in owners for variant in each.variants for case in variant.cases.values()]


def test_always_replays_from_the_third_call():
    assert compare(calls(10)).replays == 8


def test_a_cell_that_runs_again_is_replayed_again():
    def scene():
        for _ in range(2):
            cell = {"Net": Net}
            exec("class Model(Net):\n def forward(self, x): return self.first(x).sin()", cell)
            yield from calls(5, cell["Model"]())()

    assert compare(scene).replays == 6


def test_a_closure_that_is_made_again_is_replayed_again():
    def make(scale):
        return lambda x: x.sin() * scale

    def scene():
        yield from calls(5, make(2))()
        # As the next search would.
        agents[0].finder.begin_tree()
        yield from calls(5, make(3))()

    agents = []
    assert run(scene, with_agent=True, prepare=agents.append).replays == 6


def test_a_spot_check_retires_a_graph_that_eager_no_longer_matches(monkeypatch):
    monkeypatch.setattr(Site, "accepts", lambda *_: True)

    def scene():
        model = Net()
        yield from calls(5, model)()
        model.scale = 3.0
        yield from calls(3 * case.FIRST_CHECK_IN_TESTS, model)()

    plain, replayed = run(scene, with_agent=False), run(scene, with_agent=True)
    assert "models.py" in replayed.report and "forward is no longer replayed" in replayed.report
    late = slice(5 + case.FIRST_CHECK_IN_TESTS, None)
    assert all(map(torch.equal, plain.values[late], replayed.values[late]))
    assert not torch.equal(plain.values[6], replayed.values[6])


def test_a_graph_that_is_wired_wrongly_is_never_used(monkeypatch):
    monkeypatch.setattr(CopyIn, "__call__", lambda *_: None)
    outcome = compare(calls(6), min_replays=0)
    assert outcome.replays == 0 and "computes other values" in outcome.report


def kernel(name="add", stream=0, shape=b"1", arguments=()):
    return Launch(Kind.KERNEL, name, stream, shape, arguments)


@pytest.mark.parametrize(
    "captured",
    [
        [],
        [kernel(arguments=(b"\1\0\0\0",)), kernel()],
        [kernel(shape=b"2", arguments=(b"\1\0\0\0",))],
        [kernel(arguments=(b"\2\0\0\0",))],
    ],
)
def test_other_launches_fail_the_proof(captured):
    with pytest.raises(Mismatch):
        check_same([kernel(arguments=(b"\1\0\0\0",))], captured)


def test_other_addresses_pass_the_proof():
    eager, captured = ([kernel(arguments=((at << 32).to_bytes(8, "little"),))] for at in (3, 7))
    assert check_same(eager, captured) is None


def test_a_kernel_may_leave_the_stream_only_through_an_event():
    with pytest.raises(Refused, match="another stream"):
        check_capturable([kernel(), kernel(stream=5)])
    wait = Launch(Kind.OTHER, "cuStreamWaitEvent", 5, b"", ())
    check_capturable([kernel(), wait, kernel(stream=5)])
    with pytest.raises(Refused, match="cuMemcpyHtoDAsync"):
        check_capturable([kernel(), wait._replace(name="cuMemcpyHtoDAsync")])


def test_each_alignment_gets_its_own_graph():
    def scene():
        model, memory = Net(), batch(9).flatten()
        with torch.no_grad():
            yield [model(memory[start : start + 128].view(8, -1)) for start in [0, 1] * 4]
        yield len(cases_of(agents[0]))

    agents = []
    assert run(scene, with_agent=True, prepare=agents.append).values[8] == 2


def test_a_growing_cache_is_replayed_in_pieces():
    outcome = compare(scenes.growing_cache, min_replays=8)
    assert outcome.report == ""


@pytest.mark.parametrize("is_closure", [False, True])
def test_graphs_go_with_their_model(is_closure):
    def scene():
        model = Net()
        weight = weakref.ref(model.first.weight)

        def call(x, model=model):
            return torch.nn.functional.linear(x, model.first.weight).sin().cos()

        for _ in range(4):
            learn((call if is_closure else model)(batch()))
        yield len(agents[0].device.pools)
        # Unlike a CUDA graph, the stand-in keeps the weights' memory alive.
        [graph] = agents[0].runtime.memory.graphs
        del graph.forward_graph, graph.backward_graph, graph, model, call
        gc.collect()
        yield weight() is None, len(agents[0].device.pools)

    agents = []
    assert run(scene, with_agent=True, prepare=agents.append).values[:3] == [1, True, 0]


@pytest.mark.parametrize("can_be_traced", [True, False])
def test_tracing_leaves_no_reference_to_a_weight_or_an_input(can_be_traced):
    class Breaking(Net):
        def forward(self, x):
            result = super().forward(x)
            return result if can_be_traced else print(end="") or result

    def scene():
        model = Breaking()
        for _ in range(4):
            x = batch()
            model(x)
            x = weakref.ref(x)
            yield x() is None, weakref.getweakrefcount(model.first.weight)

    compare(scene, min_replays=can_be_traced)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="a profiled frame keeps its old locals")
def test_a_finished_call_keeps_no_input_alive():
    def scene():
        model, losses = Net(), []
        for _ in range(5):
            x = batch()
            losses.append(learn(model(x)))
            x = weakref.ref(x)
            yield x() is None

    assert all(compare(scene, min_replays=3).values[:5])


def test_memory_taken_back_before_the_backward_pass_costs_nothing():
    def scene():
        model = Net(dropout=0.3, norm=True)
        for step in range(6):
            result = model(batch())
            if step == 3:
                agents[0].shim.state.is_on = 0
            yield learn(result), update(model)

    agents = []
    assert compare(scene, prepare=agents.append).replays == 2


def test_a_graph_that_does_not_fit_is_reported(monkeypatch):
    def fail(*_):
        raise NoRoom

    monkeypatch.setattr(Graph, "capture_backward", fail)
    outcome = compare(scenes.plain_training, min_replays=0)
    assert outcome.replays == 0 and "more memory" in outcome.report


def test_one_size_that_does_not_fit_leaves_the_others_their_graphs(monkeypatch):
    capture = Graph.capture_forward

    def capture_small(graph, traced, inputs):
        if any(torch.is_tensor(each) and len(each) == 9 for each in inputs):
            raise NoRoom
        return capture(graph, traced, inputs)

    monkeypatch.setattr(Graph, "capture_forward", capture_small)
    outcome = compare(scenes.many_lengths, min_replays=7)
    assert "more memory" in outcome.report and len(outcome.agent.sites) == 1


def test_a_warning_is_shown_no_more_often():
    def scene():
        model = Net()
        with warnings.catch_warnings(record=True) as shown:
            warnings.simplefilter("default")
            for _ in inference(model, lambda: None):
                warnings.warn("once", stacklevel=1)
        yield len(shown)

    compare(scene)


def memory_with(reserved, allocated):
    device = types.SimpleNamespace(reserved_bytes=lambda: reserved[0], allocated_bytes=allocated)
    device.empty_cache = lambda: reserved.pop(0)
    pools = memory.Memory(
        types.SimpleNamespace(state=types.SimpleNamespace(memory_bytes=0)), device
    )
    pools.note_peak()
    return pools


def test_graphs_may_add_a_gigabyte_or_fifteen_percent():
    assert memory_with([2 * 10**9], None).limit() == 10**9
    assert memory_with([20 * 10**9], None).limit() == 3 * 10**9


def test_graphs_borrow_only_what_eager_frees():
    pools, borrower = memory_with([3 * 10**9, 10**9], lambda: 10**9), Net()
    pools.borrow(borrower, still_needed=5 * 10**8)
    assert pools.limit() == 25 * 10**8
    del borrower
    assert pools.limit() == 10**9


class Deep(Net):
    def forward(self, x):
        for _ in range(4):
            x = super().forward(x)
        return x


def deciding(monkeypatch, replay_seconds, seconds=0.0):
    """Runs an agent that decides for itself, with a clock that says so for replays."""
    monkeypatch.setattr(owner, "SECONDS_BEFORE_TRACING", 0)
    monkeypatch.setattr("apex_gpu.agent.finder.WATCH_SECONDS", 0.01)
    times = itertools.chain([1.0] * payoff.EAGER_SAMPLES, itertools.repeat(replay_seconds))

    def stopwatch():
        taken = next(times)
        return types.SimpleNamespace(stop=lambda: None, seconds=lambda: taken)

    def prepare(agent):
        agent.budget = agent.runtime.budget
        agent.budget.spent = seconds
        agent.device.stopwatch = stopwatch

    return compare(calls(120, Deep()), min_replays=0, always=False, prepare=prepare)


def test_the_search_keeps_nothing_of_the_programs_alive(monkeypatch):
    monkeypatch.setattr("apex_gpu.agent.finder.WATCH_SECONDS", 0.01)

    def scene():
        model, unused = Deep(), batch()
        while sys.getprofile():
            model(batch())
        unused = weakref.ref(unused)
        yield unused() is None

    assert run(scene, with_agent=True, always=False).values[0]


def test_a_graph_that_pays_is_kept(monkeypatch):
    outcome = deciding(monkeypatch, replay_seconds=0.2)
    assert outcome.replays > 50 and outcome.agent.budget.saved > 40


def test_a_graph_that_does_not_pay_is_dropped(monkeypatch):
    outcome = deciding(monkeypatch, replay_seconds=1.0)
    assert outcome.replays == payoff.REPLAY_SAMPLES and "no faster" in outcome.report


def test_nothing_is_traced_once_the_time_is_spent(monkeypatch):
    monkeypatch.setattr(dynamo, "Trace", None)
    outcome = deciding(monkeypatch, replay_seconds=0.2, seconds=payoff.MIN_UNPAID_SECONDS)
    assert (outcome.replays, outcome.report) == (0, "") and outcome.agent.sites


def test_a_trace_stops_at_its_deadline():
    def prepare(agent):
        agent.runtime.seconds_left = lambda: 0

    outcome = compare(calls(4), min_replays=0, prepare=prepare)
    assert outcome.replays == 0 and "takes too long" in outcome.report


def test_the_budget_grows_with_the_job():
    budget = payoff.Budget()
    budget.start = time.perf_counter() - 1000
    assert budget.seconds_left() == pytest.approx(50, abs=1)


def test_a_limit_on_pytorchs_memory_is_the_reason_for_every_call(monkeypatch):
    monkeypatch.setattr(private, "current_stream", lambda: (0, 0))
    monkeypatch.setattr(torch.cuda, "get_allocator_backend", lambda: "native")
    monkeypatch.setattr(torch.cuda, "get_per_process_memory_fraction", lambda _: 0.5)
    device = Cuda(None)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="limits PyTorch's memory"):
            device.start()


def test_a_failure_of_the_agent_leaves_the_call_to_eager(monkeypatch):
    monkeypatch.setattr(Graph, "capture_forward", None)
    outcome = compare(calls(5), min_replays=0)
    assert outcome.replays == 0 and "TypeError" in outcome.report


def test_a_signal_handlers_exception_reaches_the_program_while_tracing(monkeypatch):
    def alarm(*_):
        raise TimeoutError

    monkeypatch.setattr(dynamo, "Guards", lambda *_: signal.raise_signal(signal.SIGUSR1))
    before = signal.signal(signal.SIGUSR1, alarm)
    try:
        with pytest.raises(TimeoutError):
            run(calls(3), with_agent=True)
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_the_report_names_the_line_that_dynamo_stops_at():
    lines, first = inspect.getsourcelines(scenes.call_prints)
    line = first + next(i for i, text in enumerate(lines) if "print(" in text)
    assert f"scenes.py:{line}: " in compare(scenes.call_prints).report


def test_a_function_keeps_its_signature_and_source_while_it_is_replayed():
    def scene():
        model = Net()
        yield from inference(model, lambda: None)
        yield str(inspect.signature(model.forward)), inspect.getsource(model.forward)

    compare(scene)


def test_a_trampoline_passes_on_every_kind_of_parameter():
    free = 7

    def function(a, /, b=2, *rest, c, d=4, **more):
        return locals() | {"free": free}

    class Echo(Target):
        def __call__(self, /, *args, **kwargs):
            return signature.variables(function, args, kwargs)

    signature, expected = Signature(function.__code__), function(1, 2, 3, c=5, a=6)
    function.__code__ = signature.trampoline(Echo())
    assert function(1, 2, 3, c=5, a=6) == expected


def test_a_taken_over_function_pickles_as_itself():
    def scene():
        yield from calls(4)()
        yield [pickle.loads(pickle.dumps(Net.forward)) is Net.forward]
        sites = [each for each in Net.forward.__code__.co_consts if isinstance(each, Site)]
        copies.extend(site.__reduce__()[1][0].__code__ for site in sites)

    copies = []
    compare(scene)
    assert copies == [Net.forward.__code__]

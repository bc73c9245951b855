"""Runs a scene plainly and under an agent, in this process, and compares the two.

With APEX_ENABLE=graphs and the shim loaded, it uses the GPU and real graphs.
"""

import contextlib
import dataclasses
import os

import torch
from torch._dynamo import callback_handler

from agent.stand_in import StandInDevice, StandInShim
from apex_gpu.agent import finder, private, tensors
from apex_gpu.agent.agent import Agent
from apex_gpu.agent.cuda import Cuda
from apex_gpu.agent.shim import Shim
from apex_gpu.agent.tensors import same_bits

ON_GPU = "graphs" in os.environ.get("APEX_ENABLE", "") and torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
HELPERS = ("batch", "gradients", "update", "halve_for_linear")
if ON_GPU:
    torch.zeros(1, device=DEVICE)
else:
    torch.set_num_threads(1)
    tensors.ALIGNMENT = 64  # all that the CPU's allocator gives


@dataclasses.dataclass
class Outcome:
    agent: Agent = None
    values: list = None
    replays: int = 0
    report: str = ""
    stopped: str = ""


def new_agent(outcome, always):
    shim = Shim(None) if ON_GPU else StandInShim()
    release = shim.release

    def count(calls):
        outcome.replays += calls
        release(calls)

    shim.release = count
    shim.report = lambda text: setattr(outcome, "report", text)
    shim.step_aside = lambda text: setattr(outcome, "stopped", text)
    # Each test has an agent of its own.
    shim.wake_after = lambda launches: None
    shim.state.wake_at = 2**63
    return Agent(shim, Cuda(shim) if ON_GPU else StandInDevice(shim), always)


@contextlib.contextmanager
def restoring_pytorch():
    engine, clear = torch.autograd.Variable._execution_engine, torch.clear_autocast_cache
    callbacks = list(callback_handler.start_callbacks)
    can_take_over = finder.can_take_over
    # Their replays would pass for the model's.
    finder.can_take_over = lambda code: can_take_over(code) and code.co_name not in HELPERS
    try:
        yield
    finally:
        finder.can_take_over = can_take_over
        private.swap_engine(engine)
        torch.clear_autocast_cache = clear
        callback_handler.start_callbacks[:] = callbacks
        torch._dynamo.convert_frame.input_codes.clear()


def run(scene, with_agent, always=True, prepare=None):
    """A scene yields what a program could see. It is a generator, which no agent takes over."""
    outcome = Outcome()
    agent = outcome.agent = new_agent(outcome, always)
    if prepare:
        prepare(agent)
    torch.manual_seed(0)
    with restoring_pytorch(), contextlib.nullcontext() if ON_GPU else agent.device.launches:
        try:
            if with_agent:
                agent.wake()
            outcome.values = private.leaves(list(scene()))
        finally:
            agent.stop()
    outcome.values.append(torch.cuda.get_rng_state() if ON_GPU else torch.get_rng_state())
    return outcome


def differences(first, second):
    def same(one, other):
        if torch.is_tensor(one) and torch.is_tensor(other):
            return same_bits(one, other) and one.stride() == other.stride()
        return type(one) is type(other) and one == other

    if len(first.values) != len(second.values):
        return ["length"]
    pairs = zip(first.values, second.values, strict=True)
    return [index for index, pair in enumerate(pairs) if not same(*pair)]


def compare(scene, min_replays=1, **options):
    # In this order, as a real profiler ends replay for the process.
    replayed = run(scene, with_agent=True, **options)
    plain = run(scene, with_agent=False)
    assert len(plain.values) > 1
    assert differences(plain, replayed) == []
    assert replayed.replays >= min_replays, (replayed.report, replayed.stopped)
    return replayed

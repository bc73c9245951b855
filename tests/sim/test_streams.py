"""Ordering: what CUDA promises holds, and what it does not promise does not."""

import ctypes
import threading

import numpy as np
from cuda.bindings import driver as cu

from sim.driver import NON_BLOCKING, blocked_stream, fails, launch, load, mapped, ok, open_context
from sim.isolation import simulated

GLOBAL = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL


def order_after(event, earlier, later):
    ok(cu.cuEventRecord(event, earlier))
    ok(cu.cuStreamWaitEvent(later, event, 0))


def orders_seen(first, second, between):
    """1 then 2 gives 33, and 2 then 1 gives 63."""
    step, word, seen = load("step"), mapped(), set()
    for _ in range(300):
        word[0] = 0
        ok(launch(step, word, 1, stream=first))
        between()
        ok(launch(step, word, 2, stream=second))
        ok(cu.cuCtxSynchronize())
        seen.add(int(word[0]))
    return seen


@simulated(seed=1)
def test_only_promised_orders_hold():
    open_context()
    one, two, blocking = (ok(cu.cuStreamCreate(flags)) for flags in (NON_BLOCKING, NON_BLOCKING, 0))
    event = ok(cu.cuEventCreate(0))
    assert orders_seen(one, two, lambda: order_after(event, one, two)) == {33}
    for pair in (one, one), (0, blocking), (blocking, 0), (cu.CU_STREAM_PER_THREAD, 0):
        assert orders_seen(*pair, lambda: None) == {33}
    for pair in (one, two), (0, one), (blocking, cu.CU_STREAM_PER_THREAD):
        assert 63 in orders_seen(*pair, lambda: None)


@simulated(queue_depth=3)
def test_a_full_queue_blocks_only_its_caller():
    context = open_context()
    (stream, flag), step, word, accepted = blocked_stream(), load("step"), mapped(), []
    full = threading.Event()

    def fill():
        ok(cu.cuCtxSetCurrent(context))
        for index in range(5):
            accepted.append(ok(launch(step, word, 0, stream=stream)))
            if index == 1:
                full.set()

    thread = threading.Thread(target=fill)
    thread.start()
    full.wait()
    thread.join(0.1)
    assert len(accepted) == 2
    fails(cu.cuStreamQuery(stream), "NOT_READY")
    ok(launch(step, flag, 1, stream=ok(cu.cuStreamCreate(NON_BLOCKING))))
    thread.join()
    assert len(accepted) == 5


@simulated()
def test_events():
    open_context()
    stream, flag = blocked_stream()
    start, end, untimed = (ok(cu.cuEventCreate(flags)) for flags in (0, 0, 2))
    ok(cu.cuEventQuery(end))
    fails(cu.cuEventElapsedTime(start, end), "INVALID_HANDLE")
    ok(cu.cuEventRecord(start, 0))
    ok(cu.cuEventRecord(untimed, 0))
    ok(cu.cuEventRecord(end, stream))
    fails(cu.cuEventQuery(end), "NOT_READY")
    fails(cu.cuEventElapsedTime(start, end), "NOT_READY")
    threading.Timer(0.02, flag.fill, [1]).start()
    ok(cu.cuEventSynchronize(end))
    assert ok(cu.cuEventElapsedTime(start, end)) >= 20
    fails(cu.cuEventElapsedTime(start, untimed), "INVALID_HANDLE")


@simulated()
def test_copies_take_pageable_memory_at_once_and_pinned_memory_later():
    open_context()
    stream, flag = blocked_stream()
    device, pageable, pinned = int(ok(cu.cuMemAlloc(8))), np.ones(2, np.uint32), mapped()
    ok(cu.cuMemcpyHtoDAsync(device, pageable, 4, stream))
    ok(cu.cuMemcpyHtoDAsync(device + 4, pinned, 4, stream))
    pageable[0] = pinned[0] = 2
    flag[0] = 1
    ok(cu.cuMemcpyDtoHAsync(pageable, device, 8, stream))
    assert pageable.tolist() == [1, 2]


@simulated()
def test_a_free_waits_for_other_streams():
    open_context()
    stream, flag = blocked_stream()
    threading.Timer(0.02, flag.fill, [1]).start()
    ok(cu.cuMemFree(ok(cu.cuMemAlloc(4))))
    ok(cu.cuStreamQuery(stream))


@simulated()
def test_a_host_function_holds_its_stream_alone_and_may_not_call_the_driver():
    open_context()
    stream, step, word = ok(cu.cuStreamCreate(NON_BLOCKING)), load("step"), mapped()
    go, results = threading.Event(), []

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    def function(_):
        go.wait()
        results.append(cu.cuCtxSynchronize())

    ok(cu.cuLaunchHostFunc(stream, cu.CUhostFn(ctypes.cast(function, ctypes.c_void_p).value), 0))
    ok(launch(step, word, 2, stream=stream))
    ok(launch(step, word, 1))
    ok(cu.cuStreamSynchronize(0))
    go.set()
    ok(cu.cuStreamSynchronize(stream))
    assert word[0] == 33
    fails(results[0], "NOT_PERMITTED")


@simulated(seed=1)
def test_a_forked_capture_replays_in_any_allowed_order():
    open_context()
    main, side = ok(cu.cuStreamCreate(1)), ok(cu.cuStreamCreate(1))
    step, word, event = load("step"), mapped(), ok(cu.cuEventCreate(0))
    ok(cu.cuStreamBeginCapture(main, GLOBAL))
    order_after(event, main, side)
    ok(launch(step, word, 1, stream=main))
    ok(launch(step, word, 2, stream=side))
    order_after(event, side, main)
    ok(launch(step, word, 0, stream=main))
    graph = ok(cu.cuGraphInstantiate(ok(cu.cuStreamEndCapture(main)), 0))
    assert word[0] == 0
    seen = set()
    for _ in range(40):
        word[0] = 0
        ok(cu.cuGraphLaunch(graph, main))
        ok(cu.cuStreamSynchronize(main))
        seen.add(int(word[0]))
    assert seen == {31 * 33, 31 * 63}


@simulated()
def test_what_spoils_a_capture():
    open_context()
    stream, empty = ok(cu.cuStreamCreate(0)), load("empty")
    fails(cu.cuStreamBeginCapture(0, GLOBAL), "STREAM_CAPTURE_UNSUPPORTED")
    for call, error in [
        (cu.cuCtxSynchronize, "UNSUPPORTED"),
        (lambda: cu.cuStreamQuery(stream), "UNSUPPORTED"),
        (lambda: cu.cuMemAlloc(4), "UNSUPPORTED"),
        (lambda: launch(empty), "IMPLICIT"),
    ]:
        ok(cu.cuStreamBeginCapture(stream, GLOBAL))
        fails(call(), f"STREAM_CAPTURE_{error}")
        fails(launch(empty, stream=stream), "STREAM_CAPTURE_INVALIDATED")
        fails(cu.cuStreamEndCapture(stream), "STREAM_CAPTURE_INVALIDATED")

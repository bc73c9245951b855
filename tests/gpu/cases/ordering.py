"""Programs that go wrong if an operation overtakes a queued one."""

import time

import torch
from case import REPEATS, run_named_function
from tensors import DEVICE, churn, perceptron, random, show

SIZE = 1 << 16


def side_streams():
    main, results = torch.cuda.current_stream(), []
    sides = [torch.cuda.Stream(), torch.cuda.Stream(priority=-1)]
    for _ in range(REPEATS):
        source, branches = churn(random(SIZE)), []
        for index, side in enumerate(sides):
            side.wait_stream(main)
            with torch.cuda.stream(side):
                branches.append(churn(source + index))
            source.record_stream(side)
        del source
        # This may reuse the source's memory only once the side streams are done with it.
        scribble = torch.full((SIZE,), 7.0, device=DEVICE)
        for side, branch in zip(sides, branches, strict=True):
            main.wait_stream(side)
            branch.record_stream(main)
        results.append(branches[0] * branches[1] + scribble)
    show("streams", results)


def pinned_copies():
    upload, download = (torch.empty(SIZE).pin_memory() for _ in range(2))
    value, results = random(SIZE), []
    for repeat in range(REPEATS):
        upload.fill_(repeat)
        churn(value).add_(upload.to(DEVICE, non_blocking=True))
        download.copy_(churn(value), non_blocking=True)
        torch.cuda.current_stream().record_event().synchronize()
        results.append(download.clone())
        # A pageable source may be overwritten as soon as the call returns.
        pageable = torch.full((SIZE,), float(repeat))
        churn(value).add_(pageable.to(DEVICE, non_blocking=True))
        pageable.fill_(-1)
        # The pinned allocator recycles these by querying events.
        for part in range(3):
            churn(value, 2).add_(
                torch.full((SIZE,), part).pin_memory().to(DEVICE, non_blocking=True)
            )
        results.append(value.clone())
    show("copies", results)


def event_queries():
    download, value, results = torch.empty(SIZE).pin_memory(), random(SIZE), []
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for _ in range(REPEATS):
        for polled in (end, torch.cuda.current_stream()):
            start.record()
            download.copy_(churn(value), non_blocking=True)
            churn(value)
            end.record()
            deadline = time.monotonic() + 30
            while not polled.query():
                assert time.monotonic() < deadline
            results.append(download.clone())
            assert start.elapsed_time(end) > 0
    show("queries", results)


def freed_memory():
    results = []
    for _ in range(REPEATS):
        for megabytes in (1, 24, 64):
            large = churn(random(megabytes << 18))
            results.append(large[::4096].clone())
            # Unmaps the memory that the queued kernels use.
            del large
            torch.cuda.empty_cache()
    show("freed", results)


@torch.no_grad()
def graph_capture():
    model, inputs, results = perceptron(), random(32, 64), []
    for _ in range(REPEATS):
        model(churn(inputs))
    for mode in ("global", "thread_local"):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, capture_error_mode=mode):
            output = churn(model(inputs)) + torch.rand_like(inputs)
        for _ in range(REPEATS):
            churn(inputs.copy_(random(32, 64)))
            graph.replay()
            results.append(churn(output).clone())
    show("graph", results)


if __name__ == "__main__":
    run_named_function()

"""Programs of several processes."""

import faulthandler
from pathlib import Path

import psutil
import torch
from case import REPEATS, note, run_named_function
from tensors import DEVICE, churn, perceptron, random, show, small_convnet, train
from torch.utils.data import DataLoader

WAIT_SECONDS = 60


def consume(inbox, outbox):
    done = torch.cuda.Event(interprocess=True)
    shared, ready = inbox.get(timeout=WAIT_SECONDS)
    done.record()
    outbox.put(done)
    while (fresh := inbox.get(timeout=WAIT_SECONDS)) is not None:
        ready.wait()
        churn(shared.add_(fresh))
        done.record()
        outbox.put("recorded")
        torch.cuda.synchronize()
        del fresh
    del shared


def shared_tensors_and_events():
    context = torch.multiprocessing.get_context("spawn")
    inbox, outbox = context.Queue(), context.Queue()
    consumer = context.Process(target=consume, args=(inbox, outbox), daemon=True)
    consumer.start()
    shared, ready, results = random(4096), torch.cuda.Event(interprocess=True), []
    ready.record()
    inbox.put((shared, ready))
    done = outbox.get(timeout=WAIT_SECONDS)
    for _ in range(REPEATS):
        fresh = churn(random(4096))
        churn(shared)
        ready.record()
        inbox.put(fresh)
        outbox.get(timeout=WAIT_SECONDS)
        done.wait()
        results.append(shared.clone())
    show("shared", results)
    inbox.put(None)
    consumer.join(WAIT_SECONDS)
    assert consumer.exitcode == 0


def epochs(samples, count, workers):
    """Forks new workers for each epoch, while the last one's launches are still queued."""
    loader = DataLoader(
        samples,
        batch_size=8,
        shuffle=True,
        num_workers=workers,
        pin_memory=True,
        multiprocessing_context="fork",
    )
    for _ in range(count):
        for batch in loader:
            yield batch.to(DEVICE, non_blocking=True)


def forked_workers():
    show("loader", train(small_convnet(), epochs(torch.randn(24, 3, 16, 16), count=3, workers=2)))


def truncated_segment():
    """Python's fault handler and the loader's workers each install a handler for SIGBUS."""
    samples = torch.randn(24, 3, 16, 16)
    show("before", train(small_convnet(), epochs(samples, count=1, workers=2)))
    faulthandler.enable()
    mapped = [Path(each.path) for each in psutil.Process().memory_maps()]
    segments = [path for path in mapped if path.suffix == ".apex"]
    for path in segments:
        path.write_bytes(b"")
    note("truncated", len(segments))
    show("after", train(small_convnet(), epochs(samples, count=2, workers=2)))


def private_bytes():
    """Of this process and its workers, with pages that they share counted once."""
    total = 0
    for process in (psutil.Process(), *psutil.Process().children()):
        for line in Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines():
            if line.startswith(("Pss_Anon", "Pss_Shmem")):
                total += 1024 * int(line.split()[1])
    return total


def longer_training():
    steps_per_epoch, sizes = 200, []

    def batches():
        samples = torch.randn(8 * steps_per_epoch, 64)
        for step, batch in enumerate(epochs(samples, count=3, workers=4)):
            if step % steps_per_epoch == steps_per_epoch * 3 // 4:
                sizes.append(private_bytes())
            yield batch

    blocks = (torch.nn.Sequential(perceptron(), torch.nn.LayerNorm(64)) for _ in range(8))
    show("longer", train(torch.nn.Sequential(*blocks).to(DEVICE), batches()))
    note("peak_private_bytes", max(sizes))


if __name__ == "__main__":
    run_named_function()

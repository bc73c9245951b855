"""A process's device memory, in words."""

from collections.abc import Iterator, Mapping

from apex_gpu.model.snapshot import Growth, Memory, OutOfMemory
from apex_gpu.support.text import counted, duration, size


def memory_warnings(memory: Memory) -> Iterator[str]:
    if memory.out_of_memory:
        yield from _out_of_memory(memory.out_of_memory)
    if memory.growth:
        yield _growth(memory.growth)


def memory_use(memory: Memory) -> str:
    line = f"device memory: {size(memory.live_bytes)} live, {size(memory.peak_bytes)} at its peak"
    if memory.tensor_bytes is None:
        return line
    reserved, peak = size(memory.reserved_bytes or 0), size(memory.peak_tensor_bytes or 0)
    return (
        f"{line}; PyTorch's tensors take {size(memory.tensor_bytes)} of {reserved} reserved, "
        f"and {peak} at their peak"
    )


def pool_use(counters: Mapping[str, int]) -> str:
    hits, misses = counters["pool_hits"], counters["pool_misses"]
    return (
        f"served {hits:,} of {counted(hits + misses, 'allocation')}, "
        f"holding at most {size(counters['pool_peak_held_bytes'])}"
    )


def _growth(growth: Growth) -> str:
    rate = f"{size(growth.bytes_per_second)} a second"
    if growth.bytes_per_step is not None:
        rate = f"{size(growth.bytes_per_step)} a step"
    line = f"device memory grows steadily, by {rate}"
    if growth.seconds_left is None:
        return line
    step = "" if growth.last_step is None else f"near step {growth.last_step:,}, "
    return f"{line}: at that rate it runs out {step}in {duration(growth.seconds_left)} (estimate)"


def _out_of_memory(error: OutOfMemory) -> Iterator[str]:
    times = f" (the last of {error.count:,} times)" if error.count > 1 else ""
    asked = size(error.requested_bytes) if error.requested_bytes else "memory"
    yield (
        f"out of device memory after {duration(error.seconds)}{times}: "
        f"{asked} was asked for, with {size(error.free_bytes)} free"
    )
    line = f"the process then held {size(error.live_bytes)}"
    if error.tensor_bytes is not None:
        line += f", {size(error.tensor_bytes)} of it in tensors"
    if (rest := (error.device_bytes or 0) - error.free_bytes - error.live_bytes) > 0:
        line += f"; contexts, code and other processes held {size(rest)}"
    yield line

"""Answers a batch of requests on the calling thread, from the cache where it can."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from apex_gpu.services.scheduler.access.cache import Cache, key_of
from apex_gpu.services.scheduler.access.cubin import Kernel
from apex_gpu.services.scheduler.access.disassembly import disassemble
from apex_gpu.services.scheduler.access.flow import analyse
from apex_gpu.services.scheduler.access.image import find_kernels
from apex_gpu.services.scheduler.access.result import Barrier, Result, Unresolved
from apex_gpu.services.scheduler.access.tools import find_tool

# About three seconds of nvdisasm's time, and 100 MB of its memory.
CODE_BYTES_A_RUN = 4 << 20


@dataclass(frozen=True)
class Request:
    image: bytes
    architecture: int
    names: tuple[str, ...]
    simulated: bool = False


def answer(requests: Sequence[Request], cache: Cache) -> list[dict[str, Result]]:
    found = [
        find_kernels(each.image, each.architecture, each.names, each.simulated) for each in requests
    ]
    kernels = [each for module in found for each in module.values() if isinstance(each, Kernel)]
    results = iter(analyse_kernels(kernels, cache))
    return [
        {name: next(results) if isinstance(each, Kernel) else each for name, each in module.items()}
        for module in found
    ]


def analyse_kernels(kernels: Sequence[Kernel], cache: Cache) -> list[Result]:
    keys = [key_of(kernel) for kernel in kernels]
    results = {key: result for key in keys if (result := cache.get(key))}
    missing = {key: kernel for key, kernel in zip(keys, kernels, strict=True) if key not in results}
    for group in _groups(missing):
        results |= _analyse_group(group, cache)
    return [results[key] for key in keys]


def _groups(kernels: dict[str, Kernel]) -> Iterator[dict[str, Kernel]]:
    group, size = {}, 0
    for key, kernel in kernels.items():
        group[key] = kernel
        size += len(kernel.code)
        if size >= CODE_BYTES_A_RUN:
            yield group
            group, size = {}, 0
    if group:
        yield group


def _analyse_group(group: dict[str, Kernel], cache: Cache) -> dict[str, Result]:
    try:
        listings = disassemble([kernel.code for kernel in group.values()])
    except Unresolved as error:
        # Not cached, as the fault may be the tool's.
        if len(group) == 1 or not find_tool("nvdisasm"):
            return dict.fromkeys(group, Barrier(str(error)))
        # One kernel that nvdisasm rejects must not take the others with it.
        items, half = list(group.items()), len(group) // 2
        return _analyse_group(dict(items[:half]), cache) | _analyse_group(dict(items[half:]), cache)
    results = {}
    for (key, kernel), listing in zip(group.items(), listings, strict=True):
        results[key] = analyse(kernel, listing)
        cache.put(key, results[key])
    return results

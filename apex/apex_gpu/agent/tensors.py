"""Copies of tensors that select the same kernels as the originals."""

import collections
import gc
import types
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from . import private

Tensor = Any
# The most that cuBLAS, cuDNN or PyTorch look at.
ALIGNMENT = 256
# Of the largest value, for sums whose order changes from run to run in eager too.
TOLERANCE = 0.02
MAX_OBJECTS_SEARCHED = 20_000
NOT_SEARCHED = (type, types.ModuleType, types.FunctionType, str, int, float, types.NoneType)


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Any
    misalignment: int

    @property
    def span(self) -> int:
        """The number of elements from the first to the last."""
        steps = zip(self.shape, self.strides, strict=True)
        return 0 if 0 in self.shape else 1 + sum((size - 1) * stride for size, stride in steps)

    def empty(self, device: Any) -> Tensor:
        """Launches nothing. In deterministic mode, torch.empty() would put a fill in a graph."""
        size = self.dtype.itemsize
        storage = torch.UntypedStorage(self.misalignment + self.span * size, device=device)
        return view_of(storage, self.misalignment // size, self, device)


def view_of(storage: Any, offset: int, layout: Layout, device: Any) -> Tensor:
    """To autograd it is no view, so it may be changed in place."""
    empty = torch.empty(0, dtype=layout.dtype, device=device)
    return empty.set_(storage, offset, layout.shape, layout.strides)


def misalignment(tensor: Tensor) -> int:
    return int(tensor.data_ptr() % ALIGNMENT)


def layout_of(tensor: Tensor) -> Layout:
    return Layout(tensor.shape, tensor.stride(), tensor.dtype, misalignment(tensor))


def tensors_in(value: Any) -> list[Tensor]:
    return [each for each in private.leaves(value) if isinstance(each, torch.Tensor)]


def is_plain(tensor: Tensor) -> bool:
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_quantized or tensor.is_conj() or tensor.is_neg())
    )


def without_repeats(tensor: Tensor) -> Tensor:
    """PyTorch refuses to copy into an expanded tensor."""
    if 0 not in tensor.stride():
        return tensor
    return tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]


def copy_of(tensor: Tensor) -> Tensor:
    copy = layout_of(tensor).empty(tensor.device)
    without_repeats(copy).copy_(without_repeats(tensor.detach()))
    return copy


def are_alike(first: Tensor, second: Tensor) -> bool:
    return (first.shape, first.dtype, first.device) == (second.shape, second.dtype, second.device)


def same_bits(first: Tensor, second: Tensor) -> bool:
    if not are_alike(first, second):
        return False
    flat = [each.detach().reshape(-1).clone().view(torch.uint8) for each in (first, second)]
    return bool(torch.equal(*flat))


def nearly_equal(first: Tensor, second: Tensor) -> bool:
    if same_bits(first, second):
        return True
    if not (first.is_floating_point() and are_alike(first, second)):
        return False
    margin = TOLERANCE * float(first.nan_to_num(0, 0, 0).abs().max())
    return bool(torch.allclose(first, second, rtol=0, atol=margin, equal_nan=True))


def fills_its_storage(tensor: Tensor) -> bool:
    return bool(
        tensor.untyped_storage().nbytes() == tensor.nbytes
        and torch.empty_like(tensor, device="meta").stride() == tensor.stride()
    )


def by_dtype(tensors: Sequence[Tensor]) -> list[list[int]]:
    """One kernel copies many tensors only if they have one dtype."""
    groups = collections.defaultdict(list)
    for index, tensor in enumerate(tensors):
        groups[tensor.dtype].append(index)
    return list(groups.values())


class CopyIn:
    """Fills a graph's buffers."""

    def __init__(self, buffers: Sequence[Tensor]) -> None:
        self.buffers = buffers
        self.has_repeats = any(0 in each.stride() for each in buffers)
        self.groups = [
            (group, [without_repeats(buffers[i]) for i in group]) for group in by_dtype(buffers)
        ]

    def __call__(self, tensors: Sequence[Tensor]) -> None:
        """Needs gradients to be off."""
        if self.has_repeats:
            tensors = [without_repeats(each) for each in tensors]
        for group, buffers in self.groups:
            private.copy_each(buffers, [tensors[i] for i in group])


class CopyOut:
    """Gives the program its own copies of a graph's results, with their strides and offsets.

    Results that share memory do so afterwards only if `keep_sharing`.
    """

    def __init__(self, results: Sequence[Any], keep_sharing: bool) -> None:
        self.results = list(results)
        sharing = collections.defaultdict(list)
        for index, each in enumerate(results):
            if isinstance(each, torch.Tensor):
                address = each.untyped_storage().data_ptr()
                sharing[(address, 0) if keep_sharing and address else (0, index)].append(index)
        self.sources: list[Tensor] = []
        self.whole: list[tuple[int, int]] = []
        self.views: list[tuple[int, int, int, Layout]] = []
        for indices in sharing.values():
            source, tensor = len(self.sources), results[indices[0]]
            if len(indices) == 1 and fills_its_storage(tensor):
                self.whole.append((indices[0], source))
            else:
                memory = torch.empty(0, dtype=torch.uint8, device=tensor.device)
                tensor = memory.set_(tensor.untyped_storage())
                self.views += [
                    (i, source, results[i].storage_offset(), layout_of(results[i])) for i in indices
                ]
            self.sources.append(tensor)
        self.groups = [(each, [self.sources[i] for i in each]) for each in by_dtype(self.sources)]

    def allocate(self) -> list[Tensor]:
        """Comes before the replay, which cannot be undone if memory runs out."""
        if not torch.are_deterministic_algorithms_enabled():
            return list(map(torch.empty_like, self.sources))
        return [
            layout_of(each)._replace(misalignment=0).empty(each.device) for each in self.sources
        ]

    def fill(self, copies: list[Tensor]) -> list[Any]:
        for group, sources in self.groups:
            private.copy_each([copies[i] for i in group], sources)
        results = self.results.copy()
        for index, source in self.whole:
            results[index] = copies[source]
        for index, source, offset, layout in self.views:
            copy = copies[source]
            results[index] = view_of(copy.untyped_storage(), offset, layout, copy.device)
        return results


def reachable_tensors(roots: Iterable[object], enter_modules: bool) -> Iterator[Tensor]:
    """The nearest first."""
    skipped = NOT_SEARCHED if enter_modules else (*NOT_SEARCHED, torch.nn.Module)
    queue = collections.deque(roots)
    seen: dict[int, object] = {}
    while queue and len(seen) < MAX_OBJECTS_SEARCHED:
        item = queue.popleft()
        # By its type, as isinstance() would run a proxy's code.
        if id(item) in seen or issubclass(type(item), skipped):
            continue
        seen[id(item)] = item
        if issubclass(type(item), torch.Tensor):
            yield item
        else:
            queue.extend(gc.get_referents(item))

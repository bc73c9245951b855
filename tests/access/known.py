"""The kernels that are written to fool the analysis, and the right answer for each."""

import struct
import subprocess
from pathlib import Path

import pytest

from apex_gpu.services.scheduler.access import Access, Barrier
from apex_gpu.services.scheduler.access.tools import find_tool

SOURCE = Path(__file__).parents[1] / "gpu" / "cases" / "access_kernels.cu"
BUFFER_BYTES = 4096
LIKELY_ADDRESSES = range(1 << 40, 1 << 48)
# Made-up places for the buffers `a`, `b`, `c` and the table.
PLACES = {name: 0x7F00_0000_0000 + number * BUFFER_BYTES for number, name in enumerate("abct")}

# The buffers that each reads and writes.
RESOLVED = {
    "nothing": ("", ""),
    "add": ("ab", "c"),
    "in_place": ("a", "a"),
    "wide": ("a", "b"),
    "bytes": ("a", "b"),
    "aligned_down": ("", "b"),
    "atomic_add": ("ab", "b"),
    "atomic_exchange": ("b", "bc"),
    "atomic_compare": ("ab", "a"),
    "gather": ("ab", "c"),
    "scatter": ("ab", "c"),
    "stores_a_pointer": ("", "b"),
    "selected": ("", "ab"),
    "selected_by_data": ("c", "ab"),
    "divided": ("a", "bc"),
    "const_input": ("a", "b"),
    "in_a_struct": ("a", "c"),
    "predicated": ("a", "bc"),
    "optional": ("b", "a"),
    "rotated": ("", "abc"),
    "walking": ("a", "b"),
    "switched": ("a", "abc"),
    "subroutines": ("a", "bc"),
    "asserting": ("a", "b"),
    "through_shared": ("a", "b"),
    "asynchronous_copy": ("a", "b"),
    "tensor_core": ("ab", "c"),
}
# The buffers that each really writes, and the larger set that the analysis gives.
WIDENED = {"pointer_difference": ("b", "ab"), "indexed": ("abc", "abct")}
BARRIERS = {
    "from_table": "pointer loaded from memory",
    "table_plus_bytes": "starts in no buffer",
    "table_or_argument": "starts in no buffer",
    "table_minus_argument": "mixes one of its pointers",
    "table_late_in_loop": "pointer loaded from memory",
    "tagged": "starts in no buffer",
    "to_global": "global variable",
    "global_or_argument": "global variable",
    "from_constant": "__constant__",
    "from_texture": "texture",
    "pointer_in_shared": "pointer loaded from memory",
    "pointer_shuffled": "pointer loaded from memory",
    "difference_in_shared": "mixes one of its pointers",
    "printing": "calls a function",
    "function_pointer": "calls a function",
    "overlapping": "overlap",
}
NAMES = [*RESOLVED, *WIDENED, *BARRIERS]


def compile_image(folder, *flags, source=SOURCE, nvcc=None):
    nvcc = nvcc or find_tool("nvcc")
    if not nvcc:
        pytest.skip("needs nvcc")
    image = folder / "image"
    subprocess.run([nvcc, *flags, source, "-o", image], check=True, timeout=200)
    return image


def parameters(places, n):
    return struct.pack("<4Qq", *(places[name] for name in "abct"), n)


def finder(places):
    def find(address):
        inside = (name for name, start in places.items() if 0 <= address - start < BUFFER_BYTES)
        return next(inside, None)

    return find


def buffers(access, block, find):
    """What one launch reads and writes, by the rules that the shim applies to its arguments."""
    offsets = (*access.reads, *access.writes)
    words = {at: int.from_bytes(block[at : at + 8], "little") for at in offsets}
    found = {at: buffer for at, word in words.items() if (buffer := find(word)) is not None}
    for base in access.bases:
        is_left_out = base.may_be_null and not any(words[at] for at in base.offsets)
        if not is_left_out and not any(at in found for at in base.offsets):
            return Barrier("it uses an address that starts in no buffer among its arguments")
    if any(at not in found and words[at] in LIKELY_ADDRESSES for at in access.addends):
        return Barrier("one of its pointers is in no known buffer")
    if any(at in found for at in access.integers):
        return Barrier("it mixes one of its pointers with a value loaded from memory")
    return [{found[at] for at in side if at in found} for side in (access.reads, access.writes)]


def launch(result, n=0, **moved):
    """The buffers that one launch reads and writes, as two strings, or the reason for a barrier."""
    if isinstance(result, Access):
        result = buffers(result, parameters(PLACES | moved, n), finder(PLACES))
    if isinstance(result, Barrier):
        return result.reason
    return tuple("".join(sorted(side)) for side in result)

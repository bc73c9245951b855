"""The agent's calls into libapex.so."""

import contextlib
import ctypes
import struct
from collections.abc import Iterator

from .launches import LARGEST_NUMBER, UNINITIALIZED, Kind, Launch

ENTRY = struct.Struct("IIQQ32sII")


class State(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_uint64)
        for name in ("launches", "waits", "is_on", "wake_at", "memory_bytes", "memory_limit")
    )


def padded(size: int) -> int:
    return -(-size // 8) * 8


def keep_for_ever(value: object) -> None:
    """Past the interpreter's own clean-up at exit too."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


class Shim:
    def __init__(self, path: str) -> None:
        self.library = library = ctypes.PyDLL(path)
        library.apex_graphs_state.restype = ctypes.POINTER(State)
        library.apex_graphs_take_log.restype = ctypes.c_size_t
        library.apex_graphs_stream.restype = ctypes.c_void_p
        self.state = library.apex_graphs_state().contents
        self.log = library.apex_graphs_log
        self.fill_stack = library.apex_graphs_fill_stack
        self.hold = library.apex_graphs_hold
        self.release = library.apex_graphs_release

    def wake_after(self, launches: int) -> None:
        self.state.wake_at = self.state.launches + launches

    def report(self, text: str) -> None:
        self.library.apex_graphs_report(text.encode(errors="replace"))

    def step_aside(self, text: str) -> None:
        self.library.apex_graphs_step_aside(text.encode(errors="replace"))

    def capture_stream(self) -> int:
        return int(self.library.apex_graphs_stream())

    def allocator_functions(self) -> list[int | None]:
        functions = self.library.apex_graphs_alloc, self.library.apex_graphs_free
        return [ctypes.cast(function, ctypes.c_void_p).value for function in functions]

    @contextlib.contextmanager
    def own_work(self) -> Iterator[None]:
        self.library.apex_graphs_own_work(1)
        try:
            yield
        finally:
            self.library.apex_graphs_own_work(0)

    @contextlib.contextmanager
    def logging_to(self, launches: list[Launch]) -> Iterator[None]:
        self.log(1)
        try:
            yield
        finally:
            self.stop_logging(launches)

    @contextlib.contextmanager
    def ending_log(self) -> Iterator[None]:
        """A backward node that raises leaves its thread logging."""
        try:
            yield
        finally:
            self.stop_logging([])

    def stop_logging(self, launches: list[Launch]) -> None:
        self.log(0)
        launches += self.take_log()

    def mark_stack(self, *_: object) -> None:
        """Then the padding in the next operation's arguments can be told from real values."""
        self.fill_stack(UNINITIALIZED)

    def take_log(self) -> list[Launch]:
        address = ctypes.c_void_p()
        length = self.library.apex_graphs_take_log(ctypes.byref(address))
        data = ctypes.string_at(address, length)
        launches = []
        start = 0
        while start < length:
            size, kind, stream, name, shape, count, _ = ENTRY.unpack_from(data, start)
            offset = start + ENTRY.size + padded(4 * count)
            arguments = []
            for each in struct.unpack_from(f"{count}I", data, start + ENTRY.size):
                if each <= LARGEST_NUMBER:
                    arguments.append(data[offset : offset + each])
                offset += padded(each)
            text = ctypes.string_at(name).decode(errors="replace")
            launches.append(Launch(Kind(kind), text, stream, shape, tuple(arguments)))
            start += size
        return launches

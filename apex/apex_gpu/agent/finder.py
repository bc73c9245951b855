"""Finds the outermost calls that repeat, by profiling the program for a moment."""

import inspect
import os
import sys
import time
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .trampoline import is_trampoline

WATCH_SECONDS = 0.15
MAX_WATCH_SECONDS = 3
# Fewer launches cost less than the guards and copies of a replay.
MIN_LAUNCHES = 10
EVENTS_PER_LOOK = 100
# A function that adds less than the rest to one call inside it is not worth the risk of tracing.
WRAPPER_SHARE = 0.85

TORCH = torch.__path__[0] + os.sep
MODULES = f"{TORCH}nn/modules/"
STANDARD_LIBRARY = (os.path.dirname(os.__file__) + os.sep, "<frozen")
AGENT = os.path.dirname(__file__) + os.sep
# Nothing in these is replayed, nor any function that calls them.
ALWAYS_EAGER = tuple(TORCH + each for each in ("autograd/__init__", "utils/data/"))
# The same, but for models: Lightning calls them from the closure that it gives the optimizer.
OPTIMIZERS = tuple(TORCH + each for each in ("optim/", "amp/grad_scaler"))
# What these call may be replayed, but not their callers.
BOUNDARIES = tuple(TORCH + each for each in ("nn/parallel/", "distributed/", "utils/checkpoint"))
SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def is_forward(code: types.CodeType) -> bool:
    return code.co_name == "forward" and code.co_varnames[:1] == ("self",)


def can_take_over(code: types.CodeType) -> bool:
    if code.co_filename.startswith(AGENT) or is_trampoline(code):
        return False
    if code.co_filename.startswith(TORCH):
        return code.co_filename.startswith(MODULES) and is_forward(code)
    if code.co_filename.startswith(STANDARD_LIBRARY) and "-packages" not in code.co_filename:
        return False
    is_named = code.co_name == "<lambda>" or not code.co_name.startswith(("<", "__init__"))
    return is_named and not code.co_flags & SUSPENDS


class Call:
    """A function as reached by one chain of callers, with the most launches that a call made."""

    def __init__(self, code: types.CodeType, parent: "Call | None", boundaries: tuple[str, ...]):
        self.code = code
        self.parent = parent
        self.inside: dict[int, Call] = {}  # by the id of their code
        self.count = self.launches = self.all_launches = 0
        self.wait_place = ""
        name = code.co_filename
        is_own = name.startswith(AGENT) and code.co_name != "__call__"
        # Finding a code's functions takes a pass over every object.
        self.needs_site = not (parent and parent.code.co_filename.startswith(AGENT))
        is_override = code.co_name in ("__torch_dispatch__", "__torch_function__")
        # Nothing inside a closed call is taken over.
        self.is_closed: bool = is_own or is_override or name.startswith(ALWAYS_EAGER)
        self.is_closed |= bool(parent and parent.is_closed)
        self.is_in_module: bool = bool(parent and (parent.is_in_module or is_forward(parent.code)))
        was_in_optimizer = bool(parent and parent.is_in_optimizer and not is_forward(code))
        self.is_in_optimizer: bool = was_in_optimizer or name.startswith(OPTIMIZERS)
        self.is_eligible = can_take_over(code) and not (self.is_closed or self.is_in_optimizer)
        if (
            parent
            and name.startswith(ALWAYS_EAGER + OPTIMIZERS + boundaries)
            and not parent.is_closed
        ):
            caller: Call | None = self
            while caller:
                caller.is_eligible, caller = False, caller.parent

    def outermost(self, min_count: int, min_launches: int) -> list["Call"]:
        """This call or, if it will not do, the best ones inside it."""
        if self.is_closed or (self.count and self.launches < min_launches):
            return []
        is_chosen = self.is_eligible and self.count >= min_count and not self.wait_place
        if is_chosen and is_forward(self.code):
            return [self]
        inner = self.outermost_inside(min_count, min_launches)
        return [self] if is_chosen and not any(map(self.is_mostly, inner)) else inner

    def is_mostly(self, inner: "Call") -> bool:
        return inner.count <= self.count + 1 and inner.launches >= WRAPPER_SHARE * self.launches

    def outermost_inside(self, min_count: int, min_launches: int) -> list["Call"]:
        return [x for call in self.inside.values() for x in call.outermost(min_count, min_launches)]

    def with_all_inside(self) -> Iterator["Call"]:
        yield self
        for call in self.inside.values():
            yield from call.with_all_inside()


def frames_from(frame: types.FrameType | None) -> Iterator[types.FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def forget_copies_of_locals(innermost: types.FrameType | None) -> None:
    """Python 3.10 makes one for each profiled frame, which would keep old tensors alive."""
    for frame in frames_from(innermost) if sys.version_info < (3, 11) else ():
        code = frame.f_code
        if code.co_flags & inspect.CO_OPTIMIZED:
            copies = frame.f_locals
            for name in code.co_varnames + code.co_cellvars + code.co_freevars:
                copies.pop(name, None)


class Finder:
    """Hands `found` the tree of calls. If `at_once`, it gets each call as it first returns."""

    def __init__(self, state: Any, found: Callable[[Call], None], at_once: bool) -> None:
        self.state = state
        self.found = found
        self.at_once = at_once
        # Calls taken over at once may be inside one that has yet to return for the first time.
        self.boundaries = BOUNDARIES if at_once else (AGENT, *BOUNDARIES)

    def start(self) -> None:
        self.events = 0
        self.waits = self.state.waits
        self.wait_place = ""
        self.begin_tree()
        sys.setprofile(self)

    def stop(self) -> None:
        if sys.getprofile() is self:
            sys.setprofile(None)

    def begin_tree(self) -> None:
        self.root = Call(compile("", "", "exec"), None, ())
        self.running = [(self.root, 0, 0)]
        # Not the clock, as the program may be waiting for its next piece of work.
        self.tree_start = time.thread_time()

    def __call__(self, frame: types.FrameType, event: str, _: object) -> None:
        state = self.state
        if state.waits != self.waits:
            self.waits = state.waits
            frames = frames_from(frame.f_back if event == "call" else frame)
            own = next((x for x in frames if not x.f_code.co_filename.startswith(TORCH)), frame)
            self.wait_place = f"{own.f_code.co_filename}:{own.f_lineno}"
        if event == "call":
            parent = self.running[-1][0]
            call = parent.inside.get(id(frame.f_code))
            if not call:
                call = parent.inside[id(frame.f_code)] = Call(frame.f_code, parent, self.boundaries)
            self.running.append((call, state.launches, self.waits))
        elif event == "return":
            self.note_return(frame)

    def note_return(self, frame: types.FrameType) -> None:
        if len(self.running) == 1:
            # All that was seen was part of a call that may itself repeat.
            self.begin_tree()
            return
        call, launches, waits = self.running.pop()
        call.count += 1
        launches = self.state.launches - launches
        call.launches = max(call.launches, launches)
        call.all_launches += launches
        is_new = call.count == 1 or (call.count == 2 and bool(call.wait_place))
        call.wait_place = self.wait_place if self.waits != waits else ""
        self.events += 1
        if self.at_once:
            if is_new and call.launches and not call.is_in_module and not call.is_closed:
                self.found(call)
        elif self.events % EVENTS_PER_LOOK == 0:
            seconds = time.thread_time() - self.tree_start
            if seconds > MAX_WATCH_SECONDS or (
                seconds > WATCH_SECONDS and self.has_seen_enough(frame.f_back)
            ):
                self.stop()
                forget_copies_of_locals(frame.f_back)
                self.found(self.root)

    def has_seen_enough(self, frame: types.FrameType | None) -> bool:
        """Until a slow model has run twice, its layers pass for the outermost calls."""
        repeating = sum(is_forward(call.code) and call.count > 1 for call, *_ in self.running)
        if repeating != sum(is_forward(each.f_code) for each in frames_from(frame)):
            return False
        once, twice = (self.root.outermost(count, MIN_LAUNCHES) for count in (1, 2))
        return once == twice

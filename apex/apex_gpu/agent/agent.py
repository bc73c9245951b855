"""Chooses the functions to take over, and lets one call at a time be replayed."""

import atexit
import collections
import contextlib
import gc
import math
import os
import sys
import threading
import types
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from . import private
from .engine import Engine
from .errors import Mismatch, Refused, describe, raise_if_from_signal
from .finder import MIN_LAUNCHES, Call, Finder, is_forward
from .runtime import Runtime
from .shim import Shim, keep_for_ever

if TYPE_CHECKING:
    from .site import Site
    from .variant import Variant

LAUNCHES_PER_WAKE = 20_000
MIN_SECONDS_BETWEEN_SEARCHES = 5
# More functions with one code are a decorator's wrappers.
MAX_FUNCTIONS_PER_CODE = 4
MAX_CALLERS = 32
COMPILES_ITSELF = "the program uses torch.compile"


def is_debugged(finder: Finder) -> bool:
    if sys.gettrace() or sys.getprofile() not in (None, finder):
        return True
    tools = getattr(sys, "monitoring", None)
    return bool(tools and (tools.get_tool(tools.DEBUGGER_ID) or tools.get_tool(tools.PROFILER_ID)))


class Agent:
    def __init__(self, shim: Shim, device: Any, always: bool) -> None:
        self.runtime = Runtime(shim, device, always)
        self.shim, self.device = shim, device
        self.min_launches = 2 if always else MIN_LAUNCHES
        self.min_count = 1 if always else 2
        self.finder = Finder(shim.state, lambda call: self.guarded(self.choose, call), always)
        self.engine: Engine = None  # type: ignore[assignment]
        # By the id of their code. A notebook cell that runs again makes other code that is equal.
        self.sites: dict[int, list[Site]] = {}
        self.lock = threading.Lock()
        self.chores = collections.deque[Callable[[], None]]()
        self.is_on = True
        self.has_replayed = False
        self.variant: Variant | None = None
        self.next_search = 0.0
        self.largest_reported = -1.0

    def wake(self) -> None:
        if not self.is_on:
            return
        self.shim.wake_after(LAUNCHES_PER_WAKE)
        age = self.runtime.budget.age()
        is_free = not (self.lock.locked() or sys.getprofile() or is_debugged(self.finder))
        if is_free and age >= self.next_search:
            least = MIN_SECONDS_BETWEEN_SEARCHES if self.sites else 1
            self.next_search = age + max(age, least)
            self.finder.start()

    def stop(self, reason: str = "") -> None:
        """Calls that wait for their backward pass can still have it."""
        if reason and self.is_on:
            self.shim.step_aside(reason)
        self.is_on = False
        self.finder.stop()
        for site in self.all_sites():
            site.hide()
            site.forget()

    def guarded(self, action: Callable[..., None], *arguments: Any) -> None:
        try:
            action(*arguments)
        except Exception as error:
            raise_if_from_signal(error)
            self.stop(describe(error))

    def all_sites(self) -> list["Site"]:
        return [site for sites in self.sites.values() for site in sites]

    def choose(self, top: Call) -> None:
        for call in top.with_all_inside():
            is_large = call.launches >= self.min_launches
            if call.is_eligible and call.wait_place and call.count > 1 and is_large:
                wait = Refused("it waits for the GPU or copies to or from it", call.wait_place)
                self.report(call.code, [call], wait, was_in_use=False)
        self.take_over(top.outermost(self.min_count, self.min_launches))

    def look_inside(self, calls: list[Call], skipping: Sequence[Call] = ()) -> None:
        inner = [each for call in (*calls, *skipping) for each in self.inside(call)]
        self.take_over([each for each in inner if each not in skipping], are_inner=True)

    def nearly_all_of(self, calls: list[Call]) -> list[Call]:
        """The calls that they nearly consist of, which would fail as they have, and as slowly."""
        same = [each for call in calls for each in self.inside(call) if call.is_mostly(each)]
        return same + self.nearly_all_of(same) if same else []

    def inside(self, call: Call) -> list[Call]:
        return call.outermost_inside(1, self.min_launches)

    def take_over(self, calls: list[Call], are_inner: bool = False) -> None:
        if not calls or not self.is_on:
            return
        known = set(self.sites)
        self.add_sites({id(call.code): call.code for call in calls if call.needs_site})
        passed_over = []
        for call in calls:
            call.needs_site = False
            sites = self.sites.get(id(call.code), [])
            for site in sites:
                site.is_inner |= are_inner
                site.seen_as = [x for x in site.seen_as[-MAX_CALLERS:] if x is not call] + [call]
            # A closure that is made anew for each call never reaches its site.
            is_missed = (
                id(call.code) in known
                and not self.runtime.always
                and not any(x.was_called for x in sites)
            )
            if not sites or is_missed or any(site.has_refusals for site in sites):
                passed_over.append(call)
        self.look_inside(passed_over)

    def add_sites(self, codes: dict[int, types.CodeType]) -> None:
        if not codes:
            return
        # Dynamo takes a second or two to import.
        with self.runtime.own_work():
            from . import dynamo
            from .site import ORIGINAL, Site

        if dynamo.program_has_compiled():
            self.stop(COMPILES_ITSELF)
            return
        if not self.engine:
            self.engine = Engine(self.runtime)
            self.runtime.modes.watch_autocast()
            dynamo.before_program_compiles(lambda: self.stop(COMPILES_ITSELF))
            atexit.register(self.stop)
            os.register_at_fork(after_in_child=self.leave_to_parent)
        found = collections.defaultdict(list)
        for each in gc.get_referrers(*codes.values()):
            if type(each) is types.FunctionType and each.__doc__ is not ORIGINAL:
                found[id(each.__code__)].append(each)
        for key, code in codes.items():
            if found[key] and (len(found[key]) <= MAX_FUNCTIONS_PER_CODE or is_forward(code)):
                sites = [Site(self, function) for function in found[key]]
                self.sites[key] = [x for x in self.sites.get(key, ()) if x.function()] + sites
                for site in sites:
                    site.show()

    def leave_to_parent(self) -> None:
        """A forked child cannot use CUDA, not even to free a graph."""
        keep_for_ever(self)
        self.lock.acquire(blocking=False)
        self.is_on = False
        self.finder.stop()
        for site in self.all_sites():
            site.hide()

    def report(
        self, code: types.CodeType, calls: list[Call], refusal: Refused, was_in_use: bool
    ) -> None:
        """Only the call with the most launches left to eager is named, or a retired graph."""
        left = sum(x.all_launches - sum(y.all_launches for y in self.inside(x)) for x in calls)
        size = math.inf if was_in_use and isinstance(refusal, Mismatch) else left
        if size >= self.largest_reported:
            self.largest_reported = size
            name = getattr(code, "co_qualname", code.co_name)
            place = refusal.place or f"{code.co_filename}:{code.co_firstlineno}"
            state = "is no longer replayed" if was_in_use else "is not replayed whole"
            self.shim.report(f"{place}: {name} {state}: {refusal.reason}")

    def enter(self) -> bool:
        """True, with the lock, if a call may be replayed here and now."""
        if not self.shim.state.is_on and self.is_on:
            self.stop()
        return (
            self.is_on
            and not self.lock.locked()
            and not private.is_intercepted()
            and not is_debugged(self.finder)
            and self.device.is_current()
            and self.lock.acquire(blocking=False)
        )

    def leave(self) -> None:
        try:
            while self.chores:
                self.chores.popleft()()
                self.runtime.memory.free_unused_pools()
        finally:
            self.lock.release()

    def when_idle(self, chore: Callable[[], None]) -> None:
        """Freeing a graph during a capture would break that."""
        self.chores.append(chore)
        if self.lock.acquire(blocking=False):
            self.leave()

    def run_variant(self, *inputs: Any) -> list[Any]:
        assert self.variant
        return self.variant.run(inputs)

    @contextlib.contextmanager
    def sites_hidden(self) -> Iterator[None]:
        """Dynamo must see, and guard, the functions' own code."""
        hidden = [site for site in self.all_sites() if site.hide()]
        try:
            yield
        finally:
            for site in hidden if self.is_on else ():
                site.show()

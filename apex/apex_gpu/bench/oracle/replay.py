"""Plays a trace through a pool, on the trace's own clock."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from apex_gpu._reader import ffi, lib
from apex_gpu.ring.folder import POLL_SECONDS
from apex_gpu.services.oracle.costs import allocation_seconds, driver_seconds
from apex_gpu.services.oracle.plan import PLAN, Array

TICKS_PER_SECOND = 10**9
DEVICE_BYTES = 80 * 2**30
# Every policy starts cold, and this share of a trace's time is left out of its score.
WARM_UP = 0.25


class Planner(Protocol):
    def add(self, calls: Array) -> None: ...
    def new_plan(self, now: float) -> Array | None: ...


@dataclass(frozen=True)
class Score:
    misses: int  # allocations that cost the program a driver call, and wasted ones ahead
    mean_bytes: float  # held, over time
    peak_bytes: int
    driver_seconds: float  # an estimate, from costs.py, of real calls outside waits


class CallLog:
    """What a policy did at each call of a trace."""

    def __init__(self, calls: Array) -> None:
        self._times = np.maximum.accumulate(calls["time"] + calls["wait"])
        self._starts = np.minimum(np.maximum(calls["time"], np.roll(self._times, 1)), self._times)
        self.held = np.zeros(len(calls), np.int64)  # afterwards
        self.added_ahead = np.zeros(len(calls), np.int64)  # during its wait
        self.misses: list[tuple[int, int]] = []  # the call and the size
        self.releases: list[tuple[int, int]] = []
        self.wasted: list[int] = []

    def score(self) -> Score:
        times = self._times
        first = max(1, int(times.searchsorted(times[0] + WARM_UP * (times[-1] - times[0]))))
        byte_seconds = self.held[first - 1 : -1] @ np.diff(times[first - 1 :])
        byte_seconds += self.added_ahead[first:] @ (times - self._starts)[first:]
        misses, releases = (
            np.array([size for call, size in each if call >= first])
            for each in (self.misses, self.releases)
        )
        return Score(
            misses=len(misses) + sum(call >= first for call in self.wasted),
            mean_bytes=float(byte_seconds / (times[-1] - times[first - 1])),
            peak_bytes=int(
                max(self.held[-1], (self.held[:-1] + self.added_ahead[1:])[first - 1 :].max())
            ),
            driver_seconds=driver_seconds(misses, releases),
        )


class Pool:
    """The shim's policy, alone on its device, with numbers for blocks."""

    def __init__(self) -> None:
        self.plan: Array = np.zeros((), PLAN)
        self._plan = ffi.from_buffer("struct apex_pool_plan *", self.plan)
        self._history = ffi.new("struct apex_pool_history *")
        self.state = ffi.new("struct apex_pool *")
        self._block, self._forecast = (
            ffi.new("struct apex_pool_block *"),
            ffi.new("struct apex_pool_forecast *"),
        )
        lib.apex_pool_init(self.state, self._history, self._plan, 0, DEVICE_BYTES, TICKS_PER_SECOND)

    def beat(self, now: int, sharing: int = lib.APEX_SHARING_NONE) -> None:
        self._plan.heartbeat, self._plan.sharing[0] = now, sharing

    def take(self, size: int, now: int) -> int:
        return int(lib.apex_pool_take(self.state, size, now))

    def give(self, address: int, size: int, now: int) -> bool:
        return bool(lib.apex_pool_give(self.state, address, size, now))

    def surplus(self, now: int) -> Iterator[tuple[int, int]]:
        while lib.apex_pool_surplus(self.state, now, self._block):
            yield self._block.address, self._block.bytes

    def forecast(self, freeing: int, now: int) -> int:
        """The size to allocate ahead, or 0."""
        return (
            self._forecast.bytes
            if lib.apex_pool_predict(self.state, freeing, now, self._forecast)
            else 0
        )

    def add_ahead(self, address: int, now: int) -> bool:
        return bool(lib.apex_pool_add_ahead(self.state, self._forecast, address, now))


# Blocks are told apart only by where they came from.
FREED, HIDDEN, SHOWN = 1, 2, 3


def replay(calls: Array, planner: Planner | None) -> Score:
    """A planner sees calls only at polls, and its plan arrives one poll later."""
    pool, log = Pool(), CallLog(calls)
    seen, next_poll, plan = 0, -np.inf, None
    for index, (size, time, wait) in enumerate(calls.tolist()):
        now, after = (int((each + 1) * TICKS_PER_SECOND) for each in (time, time + wait))
        if time >= next_poll:
            if plan is not None:
                pool.plan[()] = plan
            if planner:
                planner.add(calls[seen:index])
                plan = planner.new_plan(time)
            pool.beat(now)
            seen, next_poll = index, time + POLL_SECONDS
        if size > 0:
            if not pool.take(size, now):
                log.misses.append((index, size))
        else:
            _allocate_ahead(pool, log, index, -size, now, wait)
            if size and not pool.give(FREED, -size, after):
                log.releases.append((index, -size))
            for origin, released in pool.surplus(after):
                log.releases.append((index, released))
                if origin == HIDDEN:
                    log.wasted.append(index)
        log.held[index] = pool.state.held_bytes
    return log.score()


def _allocate_ahead(
    pool: Pool, log: CallLog, index: int, freeing: int, now: int, wait: float
) -> None:
    """The shim starts one while the GPU is busy. One that outlasts the wait counts as a miss."""
    for _ in range(lib.APEX_POOL_AHEAD_PER_WAIT):
        if wait <= 0 or not (size := pool.forecast(freeing, now)):
            return
        wait -= float(allocation_seconds(np.asarray(size)))
        if wait < 0:
            log.misses.append((index, size))
        pool.add_ahead(SHOWN if wait < 0 else HIDDEN, now)
        log.added_ahead[index] += size

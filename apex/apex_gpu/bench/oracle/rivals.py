"""What the oracle is measured against: a plain cache, and a pool that knows the future."""

from collections import OrderedDict, defaultdict, deque

import numpy as np

from apex_gpu.bench.oracle.replay import CallLog, Score
from apex_gpu.services.oracle.costs import (
    CALL_SECONDS,
    IDLE_SECONDS,
    allocation_seconds,
    miss_seconds,
)
from apex_gpu.services.oracle.plan import Array
from apex_gpu.services.oracle.window import next_uses

WAITS_TRIED = 64


def plain_cache(calls: Array, cap: int) -> Score:
    """Keeps every block that fits. The oldest go past the cap, or after an idle second."""
    log, held = CallLog(calls), 0
    blocks: OrderedDict[int, tuple[int, float]] = OrderedDict()
    by_size: dict[int, deque[int]] = defaultdict(deque)
    history = []
    for index, (size, time, _) in enumerate(calls.tolist()):
        if size > 0 and by_size[size]:
            held -= blocks.pop(by_size[size].pop())[0]
        elif size > 0:
            log.misses.append((index, size))
        elif -size > cap:
            log.releases.append((index, -size))
        elif size:
            blocks[index] = -size, time
            by_size[-size].append(index)
            held -= size
        while size <= 0 and blocks:
            oldest, since = next(iter(blocks.values()))
            if held <= cap and time - since < IDLE_SECONDS:
                break
            del blocks[by_size[oldest].popleft()]
            log.releases.append((index, oldest))
            held -= oldest
        history.append(held)
    log.held[:] = history
    return log.score()


def foresight(calls: Array, price: float) -> Score:
    """Holds a block, or allocates one during a wait, exactly when that is worth the price."""
    log, sizes = CallLog(calls), np.abs(calls["bytes"])
    times = np.maximum.accumulate(calls["time"] + calls["wait"])
    frees = np.flatnonzero(calls["bytes"] < 0)
    uses = next_uses(calls["bytes"])[frees]
    gaps = np.append(times, np.inf)[uses] - times[frees]
    is_kept = (sizes[frees] * gaps < price * miss_seconds(sizes[frees])) & (gaps < IDLE_SECONDS)
    log.releases = list(zip(frees[~is_kept].tolist(), sizes[frees[~is_kept]].tolist(), strict=True))
    changes = np.zeros(len(calls), np.int64)
    changes[frees[is_kept]], changes[uses[is_kept]] = sizes[frees[is_kept]], -sizes[frees[is_kept]]

    waits = np.flatnonzero(calls["wait"] >= CALL_SECONDS)
    spare, costs = calls["wait"].copy(), allocation_seconds(sizes)
    for miss in np.flatnonzero((calls["bytes"] > 0) & (changes == 0)).tolist():
        size, earlier = int(sizes[miss]), waits[: waits.searchsorted(miss)][-WAITS_TRIED:]
        pays = size * (times[miss] - calls["time"][earlier]) < price * costs[miss]
        if len(usable := earlier[pays & (spare[earlier] >= costs[miss])]):
            spare[usable[-1]] -= costs[miss]
            log.added_ahead[usable[-1]] += size
            changes[miss] -= size
        else:
            log.misses.append((miss, size))
    log.held[:] = (changes + log.added_ahead).cumsum()
    return log.score()

"""Learns what to allocate while the program waits for the GPU, from the misses that followed."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from apex_gpu._reader import lib
from apex_gpu.services.oracle.costs import CALL_SECONDS, allocation_seconds
from apex_gpu.services.oracle.plan import RULE, Array, Rules
from apex_gpu.services.oracle.window import CONTEXTS, Window

MOST_MISSES = 384  # the latest are studied, which bounds the time that learning takes
REACH = lib.APEX_POOL_HISTORY - 1
NEAREST_SIZES = 3
LEAST_SAMPLES, LEAST_PRECISION = 3, 0.8


class Formula(NamedTuple):
    """A size: that of the event `back` events ago (0: none), plus `growth`."""

    back: int
    growth: int


class Need(NamedTuple):
    """Blocks of one size that missed after one wait."""

    wait: int  # the event that it followed
    bytes: int
    blocks: int
    lifetime: int


def _needs(window: Window, is_served: Array, price: float) -> list[Need]:
    # Each miss goes to the last wait before it that was long enough to hide an allocation.
    waits = np.flatnonzero(window.waits >= CALL_SECONDS)
    if not len(waits):
        return []
    misses = np.flatnonzero((window.bytes > 0) & ~is_served)
    misses = misses[misses > waits[0]]
    before, sizes = waits[waits.searchsorted(misses) - 1], window.bytes[misses]
    held = window.times[misses] - window.times[before]
    cost = allocation_seconds(sizes)
    pays = (
        (sizes * held < price * cost) & (cost <= window.waits[before]) & (misses - before < REACH)
    )
    needs: dict[tuple[int, int], Need] = {}
    for wait, size, miss in np.stack([before, sizes, misses], 1)[pays][-MOST_MISSES:].tolist():
        blocks = needs[wait, size].blocks + 1 if (wait, size) in needs else 1
        needs[wait, size] = Need(wait, size, blocks, miss - wait)
    return list(needs.values())


def _formulas(window: Window, need: Need) -> list[Formula]:
    recent = np.abs(window.bytes[max(0, need.wait + 1 - REACH) : need.wait + 1][::-1])
    sizes, newest = np.unique(recent, return_index=True)
    nearest = np.argsort(np.abs(sizes - need.bytes), kind="stable")[:NEAREST_SIZES]
    relative = zip(
        (newest[nearest] + 1).tolist(), (need.bytes - sizes[nearest]).tolist(), strict=True
    )
    return [Formula(0, need.bytes), *(Formula(*each) for each in relative)]


def learn_ahead_rules(window: Window, is_served: Array, price: float) -> Rules:
    needs = _needs(window, is_served, price)
    if len(needs) < LEAST_SAMPLES:
        return {}
    formulas = {need: _formulas(window, need) for need in needs}
    # The shim acts at any wait, however short, so all of them count against a rule.
    waits = np.flatnonzero(window.waits > 0)
    waits = waits[waits >= needs[0].wait]
    rules, explained = defaultdict(list), set[Need]()
    for context in reversed(range(CONTEXTS)):
        occasions = Counter(window.keys[waits, context].tolist())
        votes: dict[int, dict[Formula, list[Need]]] = defaultdict(lambda: defaultdict(list))
        for need in needs:
            key = int(window.keys[need.wait, context])
            for formula in formulas[need] if occasions[key] >= LEAST_SAMPLES else ():
                votes[key][formula].append(need)
        for key, candidates in votes.items():
            chosen = _choose(candidates, max(LEAST_SAMPLES, LEAST_PRECISION * occasions[key]))
            # A longer context replaces a shorter one's rules, so it must add something.
            if explained.issuperset(need for each in chosen.values() for need in each):
                continue
            for nth, (formula, met) in enumerate(chosen.items()):
                explained.update(met)
                lifetime = 2 * max(need.lifetime for need in met)
                blocks = min(*(need.blocks for need in met), lib.APEX_POOL_AHEAD_PER_WAIT)
                rules[context].append(
                    (lib.apex_pool_ahead_key(key, nth), lifetime, blocks, *formula)
                )
    return {context: np.array(each, RULE) for context, each in rules.items()}


def _choose(candidates: dict[Formula, list[Need]], least: float) -> dict[Formula, list[Need]]:
    """The formulas with the most votes, each for needs of its own."""
    chosen: dict[Formula, list[Need]] = {}
    taken: set[Need] = set()
    for formula, met in sorted(candidates.items(), key=lambda each: -len(each[1])):
        if len(met) < least or len(chosen) == lib.APEX_POOL_AHEAD_SIZES:
            break
        if taken.isdisjoint(met):
            chosen[formula] = met
            taken.update(met)
    return chosen

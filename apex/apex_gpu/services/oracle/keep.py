"""Learns how long to hold a freed block, from what followed earlier frees in the same context."""

import numpy as np

from apex_gpu._reader import lib
from apex_gpu.services.oracle.costs import IDLE_SECONDS, miss_seconds
from apex_gpu.services.oracle.plan import Array, Rules, make_rules
from apex_gpu.services.oracle.window import CONTEXTS, Window, next_uses

# The choices, in events. A lifetime of 0 releases the block at once.
LIFETIMES = np.array([0, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 16384])
# Before any evidence: the chance that a block is taken between one lifetime and the next.
PRIOR_CHANCE = 0.1
# In misses: what a longer context must have saved over a shorter one to get a rule.
LEAST_ADVANTAGE = 1.5
LEAST_SAMPLES = 2


def gains(window: Window, frees: Array, uses: Array, price: float) -> Array:
    """In hindsight, the misses that each lifetime saves on each free, less its memory's price."""
    sizes = -window.bytes[frees]
    ends = np.minimum(frees + LIFETIMES[:, None], np.minimum(uses, len(window) - 1))
    rent = sizes / (price * miss_seconds(sizes))
    held = window.times[ends] - window.times[frees]
    is_hit = (ends == uses) & (held < IDLE_SECONDS)
    return np.asarray(is_hit - np.minimum(held, IDLE_SECONDS) * rent)


def _prior(window: Window, sizes: Array, price: float) -> Array:
    event_seconds = (window.times[-1] - window.times[0]) / len(window)
    rent = sizes / (price * miss_seconds(sizes))
    chances = PRIOR_CHANCE * np.arange(len(LIFETIMES))
    return np.asarray(chances[:, None] - LIFETIMES[:, None] * event_seconds * rent * PRIOR_CHANCE)


def learn_keep_rules(window: Window, price: float) -> tuple[Rules, Array]:
    """Returns the rules, and which events are allocations that they would have served."""
    frees = np.flatnonzero(window.bytes < 0)
    uses = next_uses(window.bytes)[frees]
    table = gains(window, frees, uses, price)
    choices, samples = np.full(len(frees), -1), np.arange(len(frees))
    rules = {}
    for context in reversed(range(CONTEXTS)):
        keys, first, group, counts = np.unique(
            window.keys[frees, context], return_index=True, return_inverse=True, return_counts=True
        )
        totals = np.array([np.bincount(group, row, len(keys)) for row in table])
        best = (totals + _prior(window, -window.bytes[frees[first]], price)).argmax(axis=0)
        so_far = np.bincount(group, table[choices, samples], len(keys))
        is_better = totals[best, np.arange(len(keys))] - so_far >= LEAST_ADVANTAGE
        is_new = np.bincount(group, choices < 0, len(keys)) > 0
        is_rule = (counts >= LEAST_SAMPLES) & (is_better | is_new)
        choices = np.where(is_rule[group], best[group], choices)
        lifetimes = LIFETIMES[best[is_rule]]
        blocks = np.where(lifetimes, lib.APEX_POOL_ANY_NUMBER, 0)
        rules[context] = make_rules(key=keys[is_rule], lifetime=lifetimes, blocks=blocks)
    is_served = np.zeros(len(window) + 1, bool)
    is_served[uses[uses - frees <= LIFETIMES[choices]]] = True
    return rules, is_served[:-1]

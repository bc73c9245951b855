"""A small Transformer against the suffix model and an n-gram model. Needs PyTorch, and no GPU.

python scripts/oracle/compare_models.py

Each picks a lifetime for every freed block of the held-out traces. A trace is cut in four, and
before each of the last three parts the model learns from what came before. The Transformer is
also trained on the tuning traces first, and its answers count as if they arrived in time.
"""

import copy
import time
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from apex_gpu.bench.oracle.traces import HELD_OUT, TUNING, load_trace
from apex_gpu.services.oracle.costs import PRICE
from apex_gpu.services.oracle.keep import LIFETIMES, gains, learn_keep_rules
from apex_gpu.services.oracle.plan import Array
from apex_gpu.services.oracle.window import CAPACITY, CONTEXTS, Window, next_uses
from apex_gpu.support.tables import table_lines

PARTS = 4
EVENTS, WIDTH, LAYERS, HEADS = 32, 32, 2, 4
BATCH, FIRST_STEPS, LATER_STEPS, LEARNING_RATE, ENTROPY_BONUS = 128, 900, 120, 2e-3, 0.02
SIZE_TOKENS, FARTHEST, WORST_GAIN = 1021, 255, -8
SHORT_CONTEXTS = range(CONTEXTS - 2, CONTEXTS)
# From the past, the whole trace and the frees in question, to an index into LIFETIMES for each.
Learner = Callable[[Window, Window, Array], Array]


def window_of(calls: Array, capacity: int = CAPACITY) -> Window:
    window = Window(capacity)
    window.add(calls)
    return window


def hindsight(window: Window) -> tuple[Array, Array]:
    frees = np.flatnonzero(window.bytes < 0)
    return frees, gains(window, frees, next_uses(window.bytes)[frees], PRICE).T


def counting(contexts: range) -> Learner:
    def choose(past: Window, whole: Window, frees: Array) -> Array:
        past.keys[:, : contexts.start] = past.keys[:, [contexts.start]]
        rules, _ = learn_keep_rules(past, PRICE)
        lifetimes = np.full(len(frees), FARTHEST + 1)
        for context in reversed(contexts):
            known = dict(rules[context][["key", "lifetime"]].tolist())
            keys = whole.keys[frees, context].tolist()
            lifetimes = np.array([known.get(*each) for each in zip(keys, lifetimes, strict=True)])
        return LIFETIMES.searchsorted(lifetimes)

    return choose


def tokens(window: Window, frees: Array) -> Any:
    """Of the events up to each free: kind and distance to the same size, octave, and exact size."""
    sizes, last, distances = np.abs(window.bytes), dict[int, int](), []
    for index, size in enumerate(sizes.tolist()):
        distances.append(min(index - last.get(size, index), FARTHEST))
        last[size] = index
    patterns = 2 * np.array(distances) + (window.bytes < 0)
    table = np.stack([patterns, np.log2(sizes).astype(int), sizes % SIZE_TOKENS], axis=1)
    return torch.from_numpy(table[np.maximum(frees[:, None] + np.arange(1 - EVENTS, 1), 0)])


class Transformer:
    def __init__(self) -> None:
        nn = torch.nn
        layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 2 * WIDTH, dropout=0, batch_first=True)
        self._embeddings = nn.ModuleList(nn.Embedding(n, WIDTH) for n in (512, 64, SIZE_TOKENS))
        self._places = nn.Embedding(EVENTS, WIDTH)
        self._encoder = nn.TransformerEncoder(layer, LAYERS)
        self._head = nn.Linear(WIDTH, len(LIFETIMES))
        # An exact size says nothing until it has been seen.
        nn.init.zeros_(self._embeddings[2].weight)

    def _scores(self, batch: Any) -> Any:
        inputs = sum(table(batch[..., index]) for index, table in enumerate(self._embeddings))
        return self._head(self._encoder(inputs + self._places.weight)[:, -1])

    def train(self, windows: list[Window], steps: int) -> None:
        """Maximises the gain that the suffix model maximises."""
        lessons = [(window, *hindsight(window)) for window in windows]
        inputs = torch.cat([tokens(window, frees) for window, frees, _ in lessons])
        rewards = torch.from_numpy(np.concatenate([table for _, _, table in lessons])).float()
        parts = torch.nn.ModuleList([self._embeddings, self._places, self._encoder, self._head])
        optimizer = torch.optim.Adam(parts.parameters(), LEARNING_RATE)
        for batch in torch.randint(len(inputs), (steps, BATCH)):
            logs = self._scores(inputs[batch]).log_softmax(-1)
            worth = rewards[batch].clamp(min=WORST_GAIN) - ENTROPY_BONUS * logs
            optimizer.zero_grad()
            (-(logs.exp() * worth).sum(-1).mean()).backward()
            optimizer.step()

    def choose(self, past: Window, whole: Window, frees: Array) -> Array:
        self.train([past], LATER_STEPS)
        with torch.no_grad():
            scores = [self._scores(batch) for batch in tokens(whole, frees).split(BATCH)]
        return np.asarray(torch.cat(scores).argmax(-1))


def evaluate(calls: Array, learner: Learner) -> tuple[float, float]:
    """The share of foresight's gain that it gets, and its CPU seconds for each of the trace's."""
    calls = calls[calls["bytes"] != 0]
    whole = window_of(calls, len(calls))
    frees, table = hindsight(whole)
    gained = possible = 0.0
    began = time.process_time()
    for start, end in pairwise(len(calls) * part // PARTS for part in range(1, PARTS + 1)):
        rows = np.flatnonzero((frees >= start) & (frees < end))
        gained += table[rows, learner(window_of(calls[:start]), whole, frees[rows])].sum()
        possible += table[rows].max(axis=1).sum()
    return gained / possible, (time.process_time() - began) / float(np.ptp(calls["time"]))


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    trained = Transformer()
    trained.train([window_of(load_trace(name)) for name in TUNING], FIRST_STEPS)
    results = {}
    for name in HELD_OUT:
        learners = (
            counting(SHORT_CONTEXTS),
            counting(range(CONTEXTS)),
            copy.deepcopy(trained).choose,
        )
        results[name] = np.array([evaluate(load_trace(name), learner) for learner in learners])
    results["mean"] = np.mean(list(results.values()), axis=0)
    rows = [[name, *(f"{a:.1%} / {b:.1%}" for a, b in each)] for name, each in results.items()]
    print("Share of foresight's gain / share of one core:")
    print("\n".join(table_lines(["trace", "n-gram", "suffix", "Transformer"], rows)))


if __name__ == "__main__":
    main()

"""The hazard logic against a direct reading of its rules, and the scheduler on bad input."""

import random
from itertools import combinations

import numpy as np
import pytest
from apex_gpu._reader import ffi, lib

from apex_gpu.services.scheduler.published import SUFFIX, published_schedule
from apex_gpu.services.scheduler.work import COUNTS, EDGE, SPAN, TASK, Work
from apex_gpu.support.longest_path import longest_path

READS, WRITES = lib.APEX_READS, lib.APEX_WRITES


def message(tasks, order=None):
    """A task is a list of (start, end, use), or None for a barrier."""
    order = [(i, i + 1) for i in range(len(tasks) - 1)] if order is None else order
    rows, spans = [], []
    for task in tasks:
        rows.append((len(spans), len(task or ()), 0, task is None))
        spans += task or ()
    parts = ([(len(rows), len(spans), len(order))], rows, spans, order)
    kinds = (COUNTS, TASK, SPAN, EDGE)
    return b"".join(np.array(part, kind).tobytes() for part, kind in zip(parts, kinds, strict=True))


def closure(count, edges):
    before = [set() for _ in range(count)]
    for earlier, later in edges:
        before[later] |= before[earlier] | {earlier}
    return {(earlier, later) for later in range(count) for earlier in before[later]}


def conflict(first, second):
    if first is None or second is None:
        return True
    return any(
        set(range(*a[:2])) & set(range(*b[:2])) and WRITES & (a[2] | b[2])
        for a in first
        for b in second
    )


def check(work, edges):
    edges = np.array(edges, EDGE)
    return lib.apex_check_plan(
        work.pointer, ffi.from_buffer("struct apex_edge[]", edges), len(edges)
    )


@pytest.mark.parametrize("seed", range(20))
def test_a_plan_is_the_fewest_edges_that_keep_every_hazard(seed):
    draw = random.Random(seed)

    def span():
        start = draw.randrange(150)
        return start, start + draw.randint(1, 6), draw.choice([READS, WRITES, READS | WRITES])

    count = draw.randint(2, 140)
    tasks = [[span() for _ in range(draw.randrange(4))] for _ in range(count)]
    tasks[draw.randrange(count)] = None
    # Odd seeds have a program with branches of its own.
    order = [(draw.randrange(max(0, i - 1 - 3 * (seed % 2)), i), i) for i in range(1, count)]
    work, ordered = Work(message(tasks, order)), closure(count, order)
    edges = work.edges.tolist()
    hazards = {
        pair
        for pair in combinations(range(count), 2)
        if pair in ordered and conflict(tasks[pair[0]], tasks[pair[1]])
    }
    assert set(edges) <= hazards <= closure(count, edges) <= ordered
    assert check(work, edges) == lib.APEX_EXACT
    for place in range(len(edges)):
        assert check(work, edges[:place] + edges[place + 1 :]) == lib.APEX_UNSAFE


def test_each_kind_of_hazard():
    tasks = [[(0, 8, WRITES)], [(7, 9, READS)], [(8, 16, WRITES)], [(15, 16, WRITES)]]
    work = Work(message([*tasks, [(16, 20, WRITES)], [(0, 1, READS)]]))
    assert work.hazards() == [
        [0, 1, lib.APEX_READ_AFTER_WRITE],
        [1, 2, lib.APEX_WRITE_AFTER_READ],
        [2, 3, lib.APEX_WRITE_AFTER_WRITE],
        [0, 5, lib.APEX_READ_AFTER_WRITE],
    ]
    assert longest_path([1] * 6, work.hazards()) == [0, 1, 2, 3]
    assert longest_path([1, 1, 1, 1, 1, 9], work.hazards()) == [0, 5]
    assert work.is_worth_trying


def test_a_chain_is_not_worth_a_trial():
    assert not Work(message([[(0, 4, WRITES)]] * 10)).is_worth_trying


def test_a_plan_may_not_order_what_the_program_left_to_overlap():
    work = Work(message([[(0, 4, WRITES)], None, None], [(0, 1), (0, 2)]))
    assert check(work, [(0, 1), (0, 2)]) == lib.APEX_EXACT
    assert check(work, [(0, 1), (1, 2)]) == lib.APEX_UNSAFE


def test_a_damaged_message_is_planned_or_refused():
    whole = message([[(0, 4, WRITES)], None, [(2, 6, READS), (8, 9, WRITES)]])
    refused = 0
    for place in range(len(whole)):
        for body in (whole[:place], whole[:place] + b"\xff" + whole[place + 1 :]):
            try:
                work = Work(body)
            except ValueError:
                refused += 1
            else:
                assert check(work, work.edges.tolist()) == lib.APEX_EXACT
    assert refused > len(whole)


@pytest.mark.parametrize("edge", ["[0, 2, 1]", "[1, 0, 1]", "[0]", "{"])
def test_a_damaged_schedule_is_not_shown(folder, edge):
    def read(edge):
        dag = f'"symbols": ["a"], "tasks": [0, 0], "barriers": [], "edges": [{edge}]'
        text = f'{{"barriers": [], "dags": [{{"source": "", "outcome": "", {dag}}}]}}'
        (folder / f"0-1-2{SUFFIX}").write_text(text)
        return published_schedule(folder / "0-1-2.apex")

    assert read("[0, 1, 1]").dags[0].edges == [[0, 1, 1]]
    assert read(edge) is None


def test_work_past_the_limits_gets_no_plan():
    assert len(Work(message([None] * lib.APEX_MAX_TASKS)).edges) == lib.APEX_MAX_TASKS - 1
    with pytest.raises(ValueError, match="impossible counts"):
        Work(message([None] * (lib.APEX_MAX_TASKS + 1)))
    # Each reader depends on every writer.
    writers = [[(each, each + 1, WRITES)] for each in range(128)]
    readers = [[(0, 128, READS)]] * (lib.APEX_MAX_EDGES // 128)
    assert len(Work(message(writers + readers)).edges) == lib.APEX_MAX_EDGES
    with pytest.raises(ValueError, match="too many hazards"):
        Work(message(writers + readers + readers[:1]))

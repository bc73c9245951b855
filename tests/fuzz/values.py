"""What the fuzzers draw from: values at the edges, and jobs that are nearly real."""

import copy

import numpy as np
from hypothesis import strategies as st

from apex_gpu.ring.layout import RECORD, Kind
from apex_gpu.ring.state import Dag, KernelBarrier, Schedule

EDGES = sorted({(2**bits + step) % 2**64 for bits in (0, 1, 8, 13, 15, 16, 31, 32, 48, 53, 63, 64)
                for step in (-1, 0, 1)})  # fmt: skip
WORDS = st.sampled_from(EDGES) | st.integers(0, 50) | st.integers(0, 2**64 - 1)
NAMES = [
    "",
    "_Z5scalePf",
    "ncclKernel",
    "cuMemcpyDtoD",
    "cuCtxSynchronize",
    '\x1b[2J[/]\n\\"',
    "末",
]
TEXTS = st.sampled_from([*NAMES, "active", "no_gain", "launches", "%s{}"]) | st.text(max_size=8)
SCHEDULE = Schedule(
    [Dag("graph", "kept", NAMES[:3], [1, 2, 1], [1], [[0, 1, 8], [1, 2, 1]], 2e-5, 1e-5)],
    [KernelBarrier(NAMES[1], "it is odd", 1)],
)
CALLS = st.tuples(
    st.sampled_from([Kind.LAUNCH] * 6 + list(Kind)),
    st.integers(0, len(NAMES)),
    st.sampled_from([0, 10**3, 10**5, 10**8]),  # nanoseconds until the next
    st.integers(0, 7),  # flags
)


@st.composite
def records(draw, start=0):
    """A step that repeats, as random records would reach little of the analysis. Then damage."""
    step = np.array(draw(st.lists(CALLS, min_size=1, max_size=12)), np.uint64)
    kinds, subjects, gaps, flags = np.tile(step, (draw(st.sampled_from([1, 5, 40, 400])), 1)).T
    made = np.zeros(len(kinds), RECORD)
    made["kind"], made["subject"], made["flags"] = kinds, subjects, flags
    made["time"], made["duration"] = gaps.cumsum() + np.uint64(start), gaps // 2
    made["amount"], made["object"] = 4096 * subjects, subjects
    damage = st.tuples(st.sampled_from(RECORD.names), st.integers(0, 99), st.integers(1, 99), WORDS)
    for field, first, stride, value in draw(st.lists(damage, max_size=3)):
        made[field][first % len(made) :: stride] = np.uint64(value).astype(RECORD[field])
    return made


NUMBERS = WORDS | WORDS.map(lambda word: -word) | st.sampled_from([10**30, 10**400])
FLOATS = st.sampled_from([0.0, -1.0, 5e-324, 1e-300, 1e19, 1e308]) | st.floats()
STRINGS = TEXTS | st.sampled_from(["\ud800", "x" * 5000])
ANYTHING = st.none() | st.booleans() | NUMBERS | FLOATS | STRINGS | st.sampled_from([[], {}, [[]]])
ALIKE = {int: NUMBERS, float: FLOATS, str: STRINGS, bool: st.booleans()}


def places(value):
    """Each (container, key) in a JSON value."""
    keys = (
        range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ()
    )
    return [place for key in keys for place in [(value, key), *places(value[key])]]


@st.composite
def damaged_json(draw, value):
    """Mostly with values of the right type, which get further."""
    value = copy.deepcopy(value)
    for _ in range(draw(st.integers(0, 3))):
        if not (found := places(value)):
            break
        container, key = found[draw(st.randoms(use_true_random=True)).randrange(len(found))]
        way = draw(st.sampled_from(["alike"] * 8 + ["anything", "remove", "repeat"]))
        if way == "remove":
            del container[key]
        elif way == "repeat" and isinstance(container, list):
            container.append(copy.deepcopy(container[key]))
        elif way == "repeat":
            container[draw(STRINGS)] = copy.deepcopy(container[key])
        else:
            kind = type(container[key]) if way == "alike" else None
            container[key] = copy.deepcopy(draw(ALIKE.get(kind, ANYTHING)))
    return value

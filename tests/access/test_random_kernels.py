"""Random pointer-juggling programs, each written as CUDA and also run in Python for the truth."""

import random

import pytest

from access.known import compile_image, launch

KERNELS = 60
POINTERS = "pqrs"
SIGNATURE = "(int *a, int *b, int *c, int **table, long n)"


def statement(rng, depth):
    """CUDA text, and a function that applies it to a thread's state."""
    x, y, z = (rng.choice(POINTERS) for _ in range(3))
    bit = rng.randrange(6)
    test, holds = rng.choice(
        [
            (f"n >> {bit} & 1", lambda state: state["n"] >> bit & 1),
            (f"threadIdx.x >> {bit} & 1", lambda state: state["thread"] >> bit & 1),
        ]
    )
    kinds = ["read", "write", "select", "swap", "move", "rebase", "table", "if", "loop"]
    (kind,) = rng.choices(kinds, [3, 3, 2, 2, 2, 0.5, 0.3, 3 * (depth < 2), depth < 2])
    if kind in ("if", "loop"):
        body, run = block(rng, rng.randint(1, 3), depth + 1)
        if kind == "if":
            return f"if ({test}) {{{body}}}", lambda state: holds(state) and run(state)
        loop = f"for (int i = 0; i < (n >> {bit} & 3); i++) {{{body}}}"
        return loop, lambda state: [run(state) for _ in range(state["n"] >> bit & 3)]
    return {
        "read": (f"sum += *(volatile int *){x};", lambda state: state["reads"].add(state[x])),
        "write": (f"*(volatile int *){x} = sum;", lambda state: state["writes"].add(state[x])),
        "select": (
            f"{x} = {test} ? {y} : {z};",
            lambda state: state.update({x: state[y if holds(state) else z]}),
        ),
        "swap": (
            f"{{int *t = {x}; {x} = {y}; {y} = t;}}",
            lambda state: state.update({x: state[y], y: state[x]}),
        ),
        "move": (f"{x} += {rng.choice(['n', 'threadIdx.x', 'sum & 7', '3'])};", lambda state: None),
        "rebase": (
            f'{{long d = {y} - {x}; asm("" : "+l"(d)); {x} += d;}}',
            lambda state: state.update({x: state[y]}),
        ),
        "table": (f"{x} = table[{bit}];", lambda state: state.update({x: "hidden"})),
    }[kind]


def block(rng, length, depth=0):
    texts, actions = zip(*(statement(rng, depth) for _ in range(length)), strict=True)
    return "\n".join(texts), lambda state: [action(state) for action in actions]


def truth(run):
    reads, writes = set(), set()
    for n in range(0, 128, 3):
        for thread in range(0, 64, 7):
            pointers = dict(zip(POINTERS, "abca", strict=True))
            run(pointers | {"n": n, "thread": thread, "reads": reads, "writes": writes})
    return reads, writes


@pytest.mark.parametrize(("seed", "level"), [(1, 3), (2, 1)])
def test_no_access_is_missed(tmp_path, analyse, seed, level):
    rng = random.Random(seed)
    programs = {f"k{number}": block(rng, rng.randint(3, 9)) for number in range(KERNELS)}
    source = tmp_path / "random.cu"
    source.write_text(
        "".join(
            f'extern "C" __global__ void {name}{SIGNATURE}'
            f"{{int *p = a, *q = b, *r = c, *s = a, sum = 0;\n{text}}}\n"
            for name, (text, _) in programs.items()
        )
    )
    flags = "-cubin", "-arch=sm_90", "-w", f"-Xptxas=-O{level}"
    results = analyse(compile_image(tmp_path, *flags, source=source).read_bytes(), programs)
    resolved = 0
    for name, (text, run) in programs.items():
        outcome = launch(results[name])
        if not isinstance(outcome, str):
            resolved += 1
            for really, found in zip(truth(run), outcome, strict=True):
                assert really <= set(found), text
    assert resolved > 0.7 * KERNELS

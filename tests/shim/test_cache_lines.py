"""A launch stalls on each cache line that it has to take from the submit thread's core."""

import re
import subprocess
from bisect import bisect
from collections import defaultdict, namedtuple

import pytest

from shim.harness import LIBRARIES, Runner

ROUNDS, LINE = 1000, 128
OFTEN = 0.8 * ROUNDS
SECTIONS = "apex_callers", "apex_submitter"

Symbol = namedtuple("Symbol", "start size section name")
Use = namedtuple("Use", "offset symbol reads writes")  # the last two: sets of threads

pytestmark = pytest.mark.slow


def symbols_of(shim):
    table = subprocess.check_output(["objdump", "--syms", shim], text=True)
    rows = re.findall(r"^(\w+) .{6}O (\S+)\s+(\w+)\s+(?:\.hidden )?(\S+)$", table, re.MULTILINE)
    return sorted(Symbol(int(start, 16), int(size, 16), at, name) for start, at, size, name in rows)


def frequent_uses(build_named, sim_env):
    shim, run = build_named("tsan").shim, Runner(build_named("shipped"), sim_env)
    headers = subprocess.check_output(["objdump", "--private-headers", shim], text=True)
    [runtime] = re.findall(r"libtsan\S+", headers)
    arguments = ["-shared", f"-Wl,-soname,{runtime}", LIBRARIES / "access_counter.c"]
    counter = run.build._compile("libaccess_counter.so", arguments)
    output = run("traffic.steps", ROUNDS, LD_PRELOAD=f"{shim} {counter}").stdout
    symbols = symbols_of(shim)
    for line in re.findall(r"^word (.*)", output, re.MULTILINE):
        offset, *counts = map(int, line.split())
        symbol = symbols[bisect([each.start for each in symbols], offset) - 1]
        reads, writes = ({t for t in (0, 1) if counts[2 * t + kind] > OFTEN} for kind in (0, 1))
        if (reads or writes) and offset < symbol.start + symbol.size:
            yield Use(offset, symbol, reads, writes)


def test_what_one_thread_keeps_writing_lies_apart_from_the_other_threads_data(build_named, sim_env):
    uses = list(frequent_uses(build_named, sim_env))
    in_segment = [use for use in uses if use.symbol.name == "segment_space"]
    written = [use for use in uses if use.writes and use not in in_segment]
    assert {min(use.writes) for use in written} == {0, 1}

    # Anywhere else, a variable's neighbours are the linker's choice.
    misplaced = {
        use.symbol.name
        for use in written
        if (use.symbol.start % LINE or use.symbol.size % LINE)
        and use.symbol.section != SECTIONS[min(use.writes)]
    }
    assert not misplaced
    threads = defaultdict(set)
    for use in in_segment:
        threads[use.offset // LINE] |= use.reads | use.writes
    written_lines = {use.offset // LINE for use in in_segment if use.writes}
    assert {len(threads[line]) for line in written_lines} == {1}

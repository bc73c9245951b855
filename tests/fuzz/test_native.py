"""The C that reads rings and plans, under sanitizers. A long run needs clang, for libFuzzer."""

import subprocess
from pathlib import Path

import pytest

from fuzz.length import FUZZ_SECONDS
from shim.harness import build_native, fix_addresses

TARGETS, NATIVE = Path(__file__).with_name("targets"), build_native.NATIVE
FLAGS = ["-O1", "-g", "-D_GNU_SOURCE", "-U_FORTIFY_SOURCE", "-Wl,--wrap=pread"]
FLAGS += ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", f"-I{NATIVE / 'intercept'}"]
MAILBOX = ["intercept/record/messages.c", "shared/messages.c"]

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("target", "sources", "rounds", "most_bytes", "outcomes"),
    [
        ("ring", ["shared/ring_reader.c"], 3000, 128, 3),
        ("pool_plan", ["shared/pool_policy.c"], 100, 16384, 3),
        ("graph_plan", ["shared/hazards.c", *MAILBOX], 4000, 2048, 5),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_no_input_breaks_a_rule(tmp_path, target, sources, rounds, most_bytes, outcomes):
    compiler, arguments = build_native.compiler(), [rounds, most_bytes]
    if FUZZ_SECONDS:
        compiler = ["clang", "-fsanitize=fuzzer", "-DLIBFUZZER"]
        arguments = [f"-max_total_time={FUZZ_SECONDS}", f"-max_len={most_bytes}", "-len_control=0"]
    files = [TARGETS / f"{target}.c", *(NATIVE / each for each in sources)]
    command = [*compiler, *FLAGS, *build_native.include_flags(), *files, "-o", tmp_path / target]
    subprocess.run(command, check=True)
    reached = subprocess.check_output(
        [tmp_path / target, *map(str, arguments)], cwd=tmp_path, preexec_fn=fix_addresses
    )
    # Inputs that never got far would prove nothing.
    assert FUZZ_SECONDS or min(map(int, reached.split()[:outcomes])) >= 20

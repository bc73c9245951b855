"""Every CASE in programs/: it passes plain, and under the shim with the same output."""

import re

import pytest

from shim.harness import PROGRAMS

CASES = {
    f"{source.stem}.{name}": dict(re.findall(r'"(\w+)=([^"]*)"', settings))
    for source in sorted(PROGRAMS.glob("*.c"))
    for name, settings in re.findall(r"^CASE\((\w+)([^)]*)\)", source.read_text(), re.MULTILINE)
}


def cases_of(*programs):
    return [case for case in CASES if case.partition(".")[0] in programs]


def check_case(run, case):
    variables = CASES[case]
    if run.build.sanitize and "UNSANITIZED" in variables:
        pytest.skip("the sanitizers cannot run under a tracer, or change what the loader does")
    plain = run(case, mode="plain", **variables)
    assert run(case, mode="always", **variables).stdout == plain.stdout
    # Long enough that work is still held at the next call, on a busy machine too.
    assert run(case, mode="lag", **{"APEX_LAG_US": 1500, **variables}).stdout == plain.stdout


@pytest.mark.parametrize("case", CASES)
def test_case(run_each_build, case):
    check_case(run_each_build, case)

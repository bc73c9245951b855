"""Access analysis against what the kernels written to fool it really do."""

import json
import shutil
import sys

import pytest

from access.known import NAMES, RESOLVED, WIDENED, compile_image, launch
from apex_gpu.services.scheduler.access import Analyzer
from gpu.harness import CASES


def test_no_real_access_is_missed(runner, tmp_path):
    # The machine's own toolkit suits its driver, which a wheel's may not.
    cubin = compile_image(tmp_path, "-cubin", "-arch=sm_90", nvcc=shutil.which("nvcc"))
    with Analyzer(tmp_path / "cache") as analyzer:
        future = analyzer.submit(cubin.read_bytes(), 90, NAMES)
        probe = runner.start("probe", [sys.executable, CASES / "access_probe.py", cubin, *NAMES])
        (line,) = probe.finish().lines
        results = future.result(100)
    observed = json.loads(line)
    if not observed:
        pytest.skip("needs a GPU that runs sm_90 code")

    answers = {name: launch(result) for name, result in results.items()}
    resolved = {name: each for name, each in answers.items() if not isinstance(each, str)}
    missed = {
        name: {"really": observed[name], "analysis": answer}
        for name, answer in resolved.items()
        if any(set(real) - set(found) for real, found in zip(observed[name], answer, strict=True))
    }
    assert not missed
    assert resolved.keys() == {*RESOLVED, *WIDENED}, answers
    # The probe has to see what the kernels do, or the check above is empty.
    written = {name: each[1] for name, each in RESOLVED.items()}
    written |= {name: each[0] for name, each in WIDENED.items()} | {"from_table": "h"}
    assert {name: observed[name][1] for name in written} == written
    assert observed["add"][0] == "ab"

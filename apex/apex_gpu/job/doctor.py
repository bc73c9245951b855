"""Checks what works on this machine, and says why not."""

import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from apex_gpu.analysis.energy_counter import EnergyMeter, EnergyUnavailable
from apex_gpu.errors import ApexError
from apex_gpu.job.demo.runner import NoGpu, run_demo
from apex_gpu.job.environment import MIMALLOC_ADVICE, find_mimalloc, with_simulator
from apex_gpu.job.loader import loadable
from apex_gpu.paths import SHIM
from apex_gpu.ring.folder import create_own_folder, folder_problem
from apex_gpu.ring.unwatched import LEAST_FREE_BYTES
from apex_gpu.ring.vocabulary import reason_text
from apex_gpu.support.text import size

STEPS = 20
HUGE_PAGE_SETTING = Path("/sys/kernel/mm/transparent_hugepage/enabled")


class Finding(NamedTuple):
    status: Literal["ok", "note", "FAIL"]  # a note: something optional is missing
    subject: str
    text: str


def examine(env: Mapping[str, str]) -> Iterator[Finding]:
    for subject, check in (
        ("shim", _shim),
        ("shared memory", _shared_memory),
        ("kernels", _kernels),
        ("energy", _energy),
        ("huge pages", _huge_pages),
        ("mimalloc", _mimalloc),
    ):
        try:
            yield from check(env)
        except (ApexError, OSError) as error:
            yield Finding("FAIL", subject, str(error))


def _shim(env: Mapping[str, str]) -> Iterator[Finding]:
    yield Finding("ok", "shim", loadable(SHIM))


def _shared_memory(env: Mapping[str, str]) -> Iterator[Finding]:
    try:
        folder = create_own_folder()
    except OSError as error:
        raise ApexError(f"{error.filename}: {error.strerror}; set APEX_DIR") from error
    if problem := folder_problem():
        raise ApexError(problem)
    free = shutil.disk_usage(folder).free
    text = f"{folder} has {size(free)} free; APEX needs {size(LEAST_FREE_BYTES)}"
    yield Finding("ok" if free >= LEAST_FREE_BYTES else "FAIL", "shared memory", text)


def _kernels(env: Mapping[str, str]) -> Iterator[Finding]:
    # Deferring is forced, so that what is left is what this machine rules out.
    env = {**env, "APEX_SUBMIT": "always"}
    try:
        demo = run_demo(STEPS, env)
    except NoGpu as error:
        yield Finding("note", "GPU", f"none: {error}; the next checks use the simulator")
        demo = run_demo(STEPS, with_simulator(env))
    label = " (simulated)" if demo.simulated else ""
    major, minor = divmod(demo.plain["driver_version"], 1000)
    yield Finding("ok", "GPU", f"{demo.plain['device']}, CUDA {major}.{minor // 10}{label}")

    seen = f"APEX saw {demo.report['launches']} of {demo.plain['launches']} launches"
    results = f"the results {'match' if demo.results_match else 'differ'}"
    works = demo.saw_every_launch and demo.results_match
    yield Finding("ok" if works else "FAIL", "kernels", f"{seen}, and {results}{label}")
    for process in demo.report["processes"]:
        if deferred := process["launches_deferred"]:
            yield Finding("ok", "submit", f"{deferred} launches were deferred{label}")
        elif inline := process["inline_launches"]:
            reason = reason_text(max(inline, key=inline.get))
            detail = process["features"]["submit"]["detail"]
            yield Finding("note", "submit", f"nothing was deferred: {reason} {detail}".strip())
    if len(os.sched_getaffinity(0)) < 2:
        yield Finding("note", "submit", f"steps aside by default: {reason_text('one_core')}")


def _energy(env: Mapping[str, str]) -> Iterator[Finding]:
    try:
        EnergyMeter(None).joules()
    except EnergyUnavailable as error:
        yield Finding("note", "energy", f"not measured: {error}")
    else:
        yield Finding("ok", "energy", "NVML's counter can be read")


def _huge_pages(env: Mapping[str, str]) -> Iterator[Finding]:
    if HUGE_PAGE_SETTING.exists() and "[never]" not in HUGE_PAGE_SETTING.read_text():
        yield Finding("ok", "huge pages", "transparent huge pages are available")
    else:
        advice = f"root can write `madvise` to {HUGE_PAGE_SETTING}"
        yield Finding("note", "huge pages", f"off, so `host` gains less; {advice}")


def _mimalloc(env: Mapping[str, str]) -> Iterator[Finding]:
    if library := find_mimalloc(env):
        yield Finding("ok", "mimalloc", f"`--enable malloc` would use {library}")
    else:
        yield Finding("note", "mimalloc", f"not found; for `--enable malloc`, {MIMALLOC_ADVICE}")

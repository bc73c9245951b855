"""Runs a list of programs, and hands over each result as soon as it is known."""

from collections.abc import Iterator, Sequence

from apex_gpu.bench.catalog import START_UP, Program
from apex_gpu.bench.contenders import Contender
from apex_gpu.bench.machine import Machine
from apex_gpu.bench.results import ProgramResult
from apex_gpu.bench.short_jobs import short_c_program, start_up
from apex_gpu.bench.stepped import Schedule, entrants, ready_contests
from apex_gpu.bench.workspace import Skipped, Workspace

GPU_MEMORY_SHARE = 0.8
# One sample is a few milliseconds, so these need more of them.
SHORT_JOB_SAMPLES_PER_ROUND = 2


def run_suite(
    programs: Sequence[Program],
    contenders: Sequence[Contender],
    space: Workspace,
    plan: Schedule,
    machine: Machine,
    overlap: bool,
) -> Iterator[ProgramResult]:
    runnable, skipped = split_by_need(programs, space, plan, machine)
    yield from skipped
    stepped = [program for program in runnable if program.builder]
    for batch in batches(stepped, contenders, machine) if overlap else ([p] for p in stepped):
        with ready_contests(batch, contenders, space, plan) as contests:
            yield from (contest.run() for contest in contests)

    for program in (program for program in runnable if not program.builder):
        result = ProgramResult(program.name, program.group, program.about)
        measure = start_up if program.name == START_UP else short_c_program
        samples = plan.rounds * SHORT_JOB_SAMPLES_PER_ROUND
        try:
            result.contenders = measure(entrants(program, contenders), space, samples)
        except Skipped as why_not:
            result.skipped = str(why_not)
        yield result


def split_by_need(
    programs: Sequence[Program], space: Workspace, plan: Schedule, machine: Machine
) -> tuple[list[Program], list[ProgramResult]]:
    """Returns the programs that can run here, and a result for each that cannot."""
    missing = space.missing_modules(sorted({name for each in programs for name in each.needs}))
    runnable, skipped = [], []
    for program in programs:
        if absent := [name for name in program.needs if name in missing]:
            why = f"{absent[0]} is not installed; --python names another environment"
        elif not (machine.gpu or program.name == START_UP or (plan.rehearsal and program.builder)):
            why = "there is no NVIDIA GPU"
        else:
            runnable.append(program)
            continue
        skipped.append(ProgramResult(program.name, program.group, program.about, skipped=why))
    return runnable, skipped


def batches(
    programs: Sequence[Program], contenders: Sequence[Contender], machine: Machine
) -> Iterator[list[Program]]:
    """Programs whose processes start together, as many as the cores and GPU memory hold."""
    batch: list[Program] = []
    processes, gigabytes = 0, 0.0
    for program in programs:
        count = len(entrants(program, contenders)) * program.copies
        processes, gigabytes = processes + count, gigabytes + count * program.gigabytes
        too_big = processes > machine.cores or gigabytes > GPU_MEMORY_SHARE * machine.gpu_gigabytes
        if batch and too_big:
            yield batch
            batch, processes, gigabytes = [], count, count * program.gigabytes
        batch.append(program)
    if batch:
        yield batch

"""Which programs of a list can run on this machine, and which of them start together."""

from collections.abc import Iterator, Sequence

from apex_gpu.bench.catalog import START_UP, Program
from apex_gpu.bench.contenders import Contender
from apex_gpu.bench.machine import Machine
from apex_gpu.bench.results import ProgramResult
from apex_gpu.bench.stepped import contenders_for
from apex_gpu.bench.workspace import Workspace

GPU_MEMORY_SHARE = 0.8


def split_by_need(
    programs: Sequence[Program], space: Workspace, rehearsal: bool
) -> tuple[list[Program], list[ProgramResult]]:
    """Returns the programs that can run here, and a result for each that cannot."""
    missing = space.missing_modules(sorted({name for each in programs for name in each.needs}))
    runnable, skipped = [], []
    for program in programs:
        if absent := [name for name in program.needs if name in missing]:
            why = f"{absent[0]} is not installed; --python names another environment"
        elif not (space.machine.gpu or program.name == START_UP or (rehearsal and program.builder)):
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
        count = len(contenders_for(program, contenders)) * program.copies
        processes, gigabytes = processes + count, gigabytes + count * program.gigabytes
        too_big = processes > machine.cores or gigabytes > GPU_MEMORY_SHARE * machine.gpu_gigabytes
        if batch and too_big:
            yield batch
            batch, processes, gigabytes = [], count, count * program.gigabytes
        batch.append(program)
    if batch:
        yield batch

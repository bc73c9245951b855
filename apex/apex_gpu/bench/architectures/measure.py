"""Two measurements of each architecture, each in processes of its own."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace

from apex_gpu.bench.catalog import Program
from apex_gpu.bench.checking import check
from apex_gpu.bench.contenders import BASELINE, CONTENDERS, DEFAULT, FORCED, GRAPHS, NOISE
from apex_gpu.bench.results import ProgramResult
from apex_gpu.bench.settling import record_warm_up, settle, steps_lasting
from apex_gpu.bench.stepped import SteppedProgram, Timing, started
from apex_gpu.bench.suite import batches
from apex_gpu.bench.worker_group import timed_turns
from apex_gpu.bench.workspace import Workspace

# Most of a batch's processes are waiting at any time.
PROCESSES_PER_CORE = 2


def _batches(programs: Sequence[Program], space: Workspace) -> Iterator[list[Program]]:
    room = replace(space.machine, cores=PROCESSES_PER_CORE * space.machine.cores)
    return batches(programs, [CONTENDERS[DEFAULT], CONTENDERS[GRAPHS]], room)


def compare_bits(
    programs: Sequence[Program], space: Workspace, timing: Timing, steps: int
) -> Generator[ProgramResult, None, None]:
    """Plain against forced replay. A second plain run is made only where they differ."""

    def checked(batch: Sequence[Program], *names: str) -> list[ProgramResult]:
        contenders = [CONTENDERS[name] for name in names]
        runs = [
            SteppedProgram(each, contenders, space, timing, deterministic=each.atomics)
            for each in batch
        ]
        check([group for each in runs for group in each.groups], steps)
        return [each.result for each in runs]

    for batch in _batches(programs, space):
        results = {each.name: each for each in checked(batch, BASELINE, FORCED)}
        differing = [each for each in batch if results[each.name].match(FORCED) == "DIFFERS"]
        for again in checked(differing, NOISE):
            results[again.name].contenders.update(again.contenders)
        yield from results.values()


def compare_speeds(
    programs: Sequence[Program], space: Workspace, timing: Timing
) -> Generator[ProgramResult, None, None]:
    """`graphs` as it decides for itself, against default `apex run`."""
    contenders = [CONTENDERS[DEFAULT], CONTENDERS[GRAPHS]]
    for batch in _batches(programs, space):
        with started([SteppedProgram(each, contenders, space, timing) for each in batch]) as ready:
            # Those that trace go first, so that the others step while they do.
            settle([each.groups[side] for side in (1, 0) for each in ready])
            for program in ready:
                _time_turns(program, timing)
                yield program.result


def _time_turns(program: SteppedProgram, timing: Timing) -> None:
    if not program.groups[0].is_working:
        return
    steps = program.result.steps_per_turn = steps_lasting(program.groups[0], timing.seconds)
    lead_in = 1 + steps // 10
    for group in timed_turns(program.groups, timing.rounds):
        for reply in group.ask("run", steps=steps, lead_in=lead_in):
            group.measurement.step_seconds.append(reply["seconds"] / steps)
    for group in (group for group in program.groups if group.is_working):
        record_warm_up(group)
        group.record_shim((steps + lead_in) * timing.rounds)

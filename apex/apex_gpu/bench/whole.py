"""Whole programs, each run once from its start to its last checkpoint.

To add one, write a builder in programs/whole/ whose step is the job, and list it here.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from apex_gpu.bench.catalog import LANGUAGE, VISION, Program
from apex_gpu.bench.checking import check
from apex_gpu.bench.contenders import Contender
from apex_gpu.bench.results import ProgramResult
from apex_gpu.bench.stepped import SteppedProgram, Timing
from apex_gpu.bench.tables import cell, remarks, times
from apex_gpu.bench.workspace import Workspace
from apex_gpu.support.tables import table_lines
from apex_gpu.support.text import duration, percent

WHOLE = "whole"
TOGETHER = "the contenders ran AT THE SAME TIME on one GPU, so each slowed the others"

# fmt: off
WHOLE_PROGRAMS = (
    Program("trainer", WHOLE, "transformers' Trainer: BERT-base, bf16, dynamic padding, 3 epochs",
            ".whole.trainer:fine_tune", (*LANGUAGE, "accelerate")),
    Program("lightning", WHOLE, "Lightning: ResNet-18, augmented 32x32 images, 10 epochs",
            ".whole.lightning_fit:fit", (*VISION, "lightning")),
)
# fmt: on


def measure_whole(
    program: Program,
    contenders: Sequence[Contender],
    space: Workspace,
    together: bool,
    rehearsal: bool,
    **settings: Any,
) -> ProgramResult:
    # So that the checkpoints of a run that is killed go with the workspace.
    space = replace(space, environment={**space.environment, "TMPDIR": str(space.folder)})
    run = SteppedProgram(program, contenders, space, Timing(1, 0, 0, rehearsal), **settings)
    # The baseline goes last, and so has the benefit of the disk's and the driver's caches.
    for groups in [run.groups] if together else zip(reversed(run.groups)):
        check(groups, steps=1)
    for measured in run.result.contenders.values():
        if measured.start_seconds and measured.checked_seconds:
            measured.step_seconds = [measured.start_seconds + measured.checked_seconds]
    run.result.notes += [TOGETHER] * together
    return run.result


def whole_lines(result: ProgramResult) -> Iterator[str]:
    yield ""
    yield f"{result.name}: {result.about}"
    rows = [
        [
            name,
            duration(measured.median),
            "" if name == result.baseline else cell(result.speed_up(name), times),
            result.match(name) or "",
            cell(measured.share_replayed, percent),
        ]
        for name in result.contenders
        if (measured := result.finished(name))
    ]
    yield from table_lines(["", "whole", "speed-up", "bits", "replayed"], rows)
    yield from (f"  {remark}" for remark in remarks(result))

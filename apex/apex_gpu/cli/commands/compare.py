from pathlib import Path
from typing import Any

import click

from apex_gpu.cli.options import cmd_argument, feature_options, path_option

FEWEST_ROUNDS = 2


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--rounds",
    "-n",
    default=5,
    show_default=True,
    type=click.IntRange(FEWEST_ROUNDS, 1000),
    help="Pairs of runs.",
)
@click.option(
    "--warm-up",
    default=1,
    show_default=True,
    type=click.IntRange(0, 100),
    help="Plain runs first, not counted.",
)
@click.option("--match", metavar="REGEX", multiple=True, help="Compare only this, in both logs.")
@path_option(
    "--match-file", type=Path, metavar="PATH", multiple=True, help="Compare a file CMD writes."
)
@click.option(
    "--steps",
    type=click.IntRange(1, 10**6),
    metavar="N",
    help="Stop each run after N steady steps, and compare those.",
)
@feature_options
@click.option("--simulate", is_flag=True, help="Use the simulated GPU on both sides.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@cmd_argument
def command(
    rounds: int,
    warm_up: int,
    match: tuple[str, ...],
    match_file: tuple[Path, ...],
    steps: int | None,
    as_json: bool,
    cmd: tuple[str, ...],
    **settings: Any,
) -> None:
    """Run a command several times, with and without APEX.

    Compares time, GPU energy, CPU time, memory and output. The exit status is 1 if a run failed
    or the output differed only under APEX.
    """
    import json
    from dataclasses import asdict
    from tempfile import TemporaryDirectory

    from apex_gpu.errors import say, show
    from apex_gpu.job.baseline import interrupt_on_termination
    from apex_gpu.job.compare.result import summarise
    from apex_gpu.job.compare.rounds import run_rounds
    from apex_gpu.job.compare.runner import Runner
    from apex_gpu.job.compare.selection import Selector
    from apex_gpu.job.compare.table import comparison_lines
    from apex_gpu.job.environment import JobSettings

    if not cmd:
        raise click.UsageError("no command to run; for example: apex compare -- python train.py")
    if steps and match_file:
        raise click.UsageError("--steps stops the job before it has written --match-file")
    selector = Selector(match, match_file)
    runner = Runner(cmd, JobSettings(**settings), steps, selector)
    stopping = f", stopping it after {steps} steps" if steps else ""
    say(f"this runs your command {warm_up + 2 * rounds} times{stopping}; its side effects repeat")

    interrupt_on_termination()
    finished, ending = [], None
    with TemporaryDirectory(prefix="apex-compare-") as scratch:
        try:
            for pair in run_rounds(runner, rounds, warm_up, scratch):
                finished.append(pair)
        except (KeyboardInterrupt, click.ClickException) as error:
            # The finished rounds may have taken hours.
            if len(finished) < FEWEST_ROUNDS:
                raise
            ending = error
        comparison = summarise(finished, runner.simulated, runner.energy_problem)
    for file in sorted(selector.unwritten):
        comparison.notes.append(f"Some runs left {file} missing, empty or as it was.")
    if as_json:
        click.echo(json.dumps(asdict(comparison), indent=2))
    else:
        show(comparison_lines(comparison))
    if ending:
        raise ending
    click.get_current_context().exit(int(comparison.output.kind == "differs"))

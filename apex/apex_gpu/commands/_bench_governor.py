"""`apex bench governor`."""

import json
from pathlib import Path

import click

from apex_gpu.errors import ApexError
from apex_gpu.governor.options import BUDGET, Percent


@click.command("governor", context_settings={"show_default": True})
@click.argument("path", metavar="CURVES.csv", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--max-slowdown", default=5.0, type=BUDGET, help="The budget.")
@click.option("--minutes", default=60, type=click.IntRange(1, 1440), help="The job's length.")
@click.option("--noise", default=1.0, type=Percent(0, 20), help="In speed, and in power.")
@click.option("--seeds", default=1, type=click.IntRange(1, 100), help="Runs of each curve.")
@click.option("--gpus", metavar="LIST", help="Replay only these GPUs' curves.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(
    path: Path,
    max_slowdown: float,
    minutes: int,
    noise: float,
    seeds: int,
    gpus: str | None,
    as_json: bool,
) -> None:
    """Replay the power governor on measured curves. Needs no GPU.

    The file has the columns set, gpu, workload, setting, time_s and energy_j.
    """
    from apex_gpu.governor.replay.benchmark import Conditions, benchmark, table
    from apex_gpu.governor.replay.curves import read_curves

    curves = read_curves(path)
    if gpus is not None:
        wanted, known = set(map(str.strip, gpus.split(","))), {curve.gpu for curve in curves}
        if unknown := wanted - known:
            raise ApexError(f"{path} has no GPU {min(unknown)!r}, only {', '.join(sorted(known))}")
        curves = [curve for curve in curves if curve.gpu in wanted]
    result = benchmark(curves, Conditions(max_slowdown, minutes, noise, seeds))
    click.echo(json.dumps(result, indent=2) if as_json else "\n".join(table(result)))

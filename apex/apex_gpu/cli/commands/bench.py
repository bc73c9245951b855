import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from apex_gpu.cli.options import files
from apex_gpu.errors import ApexError
from apex_gpu.services.governor.options import BUDGET, Percent
from apex_gpu.support.option_types import Seconds

if TYPE_CHECKING:
    from apex_gpu.bench.runner import Bench

LAUNCH_CONTENDERS = "preload,run,always,observe"
LAUNCH_ROUNDS, LAUNCH_SECONDS = 3, 0.1
PROGRAM_CONTENDERS = "plain-again,preload,run"
PROGRAMS = "launch-bound,gpu-bound"
MIXED_PROGRAMS = "transformer-train,resnet18-train,llama-generate,unet,rl,jax-eager"
ROUNDS, SECONDS, WARM_UP, TIMEOUT = 5, 0.4, 1.5, 120

json_option = click.option(
    "--json",
    "json_path",
    type=Path,
    metavar="FILE",
    shell_complete=files,
    help="Save the results, as they arrive.",
)
python_option = click.option(
    "--python",
    metavar="PATH",
    shell_complete=files,
    help="The Python that has PyTorch, if not APEX's own.",
)
only_option = click.option(
    "--only", default=PROGRAMS, metavar="LIST", help="Programs, sets or `all`."
)
record_option = click.option(
    "--record",
    type=Path,
    metavar="DIR",
    shell_complete=files,
    help="Keep a recording of each `apex run`.",
)
variant_option = click.option(
    "--variant",
    "variants",
    multiple=True,
    metavar="'NAME:BASE:VAR=x --option'",
    help="One more contender: BASE with more variables and `apex run` options.",
)
rehearse_option = click.option(
    "--rehearse", is_flag=True, help="Check the programs on the CPU, at tiny sizes."
)
simulate_option = click.option("--simulate", is_flag=True, help="Use the simulated GPU.")


def turn_options(contenders: str, rounds: int, seconds: float) -> Callable[[Any], Any]:
    options = [
        click.option(
            "--contenders", default=contenders, metavar="LIST", help="Who runs beside plain."
        ),
        variant_option,
        click.option("--rounds", default=rounds, type=click.IntRange(1, 1000), help="Turns each."),
        click.option(
            "--seconds", default=seconds, type=Seconds(60), help="Length of plain's turn."
        ),
        json_option,
    ]

    def decorate(function: Any) -> Any:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


@contextmanager
def benchmarking(
    json_path: Path | None,
    simulate: bool = False,
    python: str | None = None,
    timeout: float = TIMEOUT,
) -> Iterator["Bench"]:
    from apex_gpu.bench.runner import Bench
    from apex_gpu.bench.workspace import workspace
    from apex_gpu.job.baseline import interrupt_on_termination

    interrupt_on_termination()
    with workspace(python, timeout) as space:
        bench = Bench(space, json_path, simulate)
        yield bench
    click.get_current_context().exit(int(bench.failed))


@click.group(invoke_without_command=True, context_settings={"show_default": True})
@json_option
@python_option
@simulate_option
@click.pass_context
def command(
    context: click.Context, json_path: Path | None, python: str | None, simulate: bool
) -> None:
    """Measure APEX on this machine.

    With no subcommand: the cost of a launch, then eight launch-bound programs and a GPU-bound
    one. The exit status is 1 if a contender failed or APEX changed an output.
    """
    if context.invoked_subcommand:
        if json_path or python or simulate:
            raise click.UsageError(f"put the options after `{context.invoked_subcommand}`")
        return
    from apex_gpu.bench.catalog import select_programs
    from apex_gpu.bench.contenders import select_contenders
    from apex_gpu.bench.stepped import Schedule

    with benchmarking(json_path, simulate, python) as bench:
        bench.launch(select_contenders(LAUNCH_CONTENDERS), LAUNCH_ROUNDS, LAUNCH_SECONDS)
        plan = Schedule(ROUNDS, SECONDS, WARM_UP)
        bench.programs(select_programs(PROGRAMS), select_contenders(PROGRAM_CONTENDERS), plan)


@command.command()
@turn_options(LAUNCH_CONTENDERS, LAUNCH_ROUNDS, LAUNCH_SECONDS)
@simulate_option
def launch(
    contenders: str,
    variants: tuple[str, ...],
    rounds: int,
    seconds: float,
    json_path: Path | None,
    simulate: bool,
) -> None:
    """Time cuLaunchKernel from a C program."""
    from apex_gpu.bench.contenders import select_contenders

    chosen = select_contenders(contenders, variants)
    with benchmarking(json_path, simulate) as bench:
        bench.launch(chosen, rounds, seconds)


@command.command()
@only_option
@turn_options(PROGRAM_CONTENDERS, ROUNDS, SECONDS)
@click.option("--warm-up", default=WARM_UP, type=Seconds(600), help="Length of plain's warm-up.")
@click.option(
    "--timeout", default=TIMEOUT, type=Seconds(3600), help="For a start; compiling gets 4x."
)
@record_option
@click.option("--overlap/--no-overlap", default=True, help="Start several programs together.")
@rehearse_option
@python_option
def programs(
    only: str,
    contenders: str,
    variants: tuple[str, ...],
    rounds: int,
    seconds: float,
    json_path: Path | None,
    warm_up: float,
    timeout: float,
    record: Path | None,
    overlap: bool,
    rehearse: bool,
    python: str | None,
) -> None:
    """Time ordinary PyTorch and JAX programs.

    Each contender is a process of its own. They take turns, run the same number of steps, and
    have their outputs compared bit for bit. `apex bench list` names them all.
    """
    from apex_gpu.bench.catalog import select_programs
    from apex_gpu.bench.contenders import select_contenders
    from apex_gpu.bench.stepped import Schedule

    selection = select_programs(only), select_contenders(contenders, variants)
    with benchmarking(json_path, python=python, timeout=timeout) as bench:
        bench.programs(*selection, Schedule(rounds, seconds, warm_up, rehearse, record), overlap)


@command.command()
@only_option
@click.option("--contenders", default="run", metavar="LIST", help="Kinds of `apex run`.")
@click.option("--seconds", default=3.0, type=Seconds(60), help="Length of each run.")
@record_option
@json_option
@python_option
def accuracy(
    only: str,
    contenders: str,
    seconds: float,
    record: Path | None,
    json_path: Path | None,
    python: str | None,
) -> None:
    """Check reported steps and GPU times against the truth and torch.profiler."""
    from apex_gpu.bench.catalog import select_programs
    from apex_gpu.bench.contenders import select_contenders
    from apex_gpu.bench.stepped import Schedule

    selection = select_programs(only), select_contenders(contenders)
    with benchmarking(json_path, python=python) as bench:
        bench.accuracy(*selection, Schedule(1, seconds, warm_up=0, record=record))


@command.command()
@click.option("--only", default=MIXED_PROGRAMS, metavar="LIST", help="What runs beside the server.")
@variant_option
@click.option("--seconds", default=300.0, type=Seconds(86400), help="Length of the run.")
@rehearse_option
@json_option
@python_option
def endurance(
    only: str,
    variants: tuple[str, ...],
    seconds: float,
    rehearse: bool,
    json_path: Path | None,
    python: str | None,
) -> None:
    """Keep a server and a mix of programs running, and compare bits, memory and latency."""
    from apex_gpu.bench.catalog import select_programs
    from apex_gpu.bench.contenders import select_contenders
    from apex_gpu.bench.stepped import Schedule

    selection = select_programs(only), select_contenders("run", variants)
    with benchmarking(json_path, python=python) as bench:
        bench.endurance(*selection, Schedule(1, seconds, warm_up=0, rehearsal=rehearse))


@command.command()
@click.option("--only", default="all", metavar="LIST", help="The benchmarks to run.")
@variant_option
@click.option("--timeout", default=TIMEOUT, type=Seconds(3600), help="For a contender's turn.")
@json_option
@python_option
def memory(
    only: str, variants: tuple[str, ...], timeout: float, json_path: Path | None, python: str | None
) -> None:
    """Time the pool, `compress`, `l2` and `spill`.

    It needs the GPU to itself, and `spill` fills its memory for a moment. The benchmarks are cupy,
    empty-cache, whole-program, pair, thrust, compress, l2 and spill; the last five need nvcc.
    """
    from apex_gpu.bench.contenders import select_contenders
    from apex_gpu.bench.memory.catalog import select_memory_programs

    selection = select_memory_programs(only), select_contenders("", variants)[1:]
    with benchmarking(json_path, python=python, timeout=timeout) as bench:
        bench.memory(*selection)


@command.command()
@click.option("--only", metavar="LIST", help="Programs; all unless told.")
@click.option("--rounds", default=ROUNDS, type=click.IntRange(1, 1000), help="Turns each.")
@click.option("--seconds", default=SECONDS, type=Seconds(60), help="Length of plain's turn.")
@click.option("--warm-up", default=60.0, type=Seconds(600), help="Longest wait for the analysis.")
@json_option
@python_option
@simulate_option
def scheduler(
    only: str | None,
    rounds: int,
    seconds: float,
    warm_up: float,
    json_path: Path | None,
    python: str | None,
    simulate: bool,
) -> None:
    """Time `batch` and `reorder`, and compare the bits after every turn.

    The programs are chain, chains, slow-chains, stencil, stencil-graph and inception-graph. The
    last needs torchvision, and the others a C compiler and ptxas.
    """
    from apex_gpu.bench.scheduler.programs import select_programs

    programs = select_programs(only)
    with benchmarking(json_path, simulate, python) as bench:
        bench.scheduler(programs, rounds, seconds, warm_up)


@command.command()
def control() -> None:
    """Time the control plane, on made-up records. Needs no GPU."""
    from apex_gpu.bench.control_plane import measurements

    for line in measurements():
        click.echo(line)


@command.command()
def scrape() -> None:
    """Time a Prometheus scrape of 64 processes. Needs no GPU."""
    from apex_gpu.bench.scrape import measurements

    for line in measurements():
        click.echo(line)


@command.command()
@click.option("--only", metavar="LIST", help="Commands; all unless told.")
@click.option("--rounds", default=3, type=click.IntRange(1, 1000), help="Runs each.")
def width(only: str | None, rounds: int) -> None:
    """Time every command on a small and a ten times larger input. Needs no GPU."""
    from apex_gpu.bench.width.table import measurements
    from apex_gpu.job.baseline import interrupt_on_termination

    interrupt_on_termination()
    for line in measurements(only, rounds):
        click.echo(line)


@command.command()
@click.argument("path", metavar="CURVES.csv", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--max-slowdown", default=5.0, type=BUDGET, help="The budget.")
@click.option("--minutes", default=60, type=click.IntRange(1, 1440), help="The job's length.")
@click.option("--noise", default=1.0, type=Percent(0, 20), help="In speed, and in power.")
@click.option("--seeds", default=1, type=click.IntRange(1, 100), help="Runs of each curve.")
@click.option("--gpus", metavar="LIST", help="Replay only these GPUs' curves.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def governor(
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
    from apex_gpu.bench.governor.benchmark import Conditions, benchmark, table
    from apex_gpu.bench.governor.curves import read_curves

    curves = read_curves(path)
    if gpus is not None:
        wanted, known = set(map(str.strip, gpus.split(","))), {curve.gpu for curve in curves}
        if unknown := wanted - known:
            raise ApexError(f"{path} has no GPU {min(unknown)!r}, only {', '.join(sorted(known))}")
        curves = [curve for curve in curves if curve.gpu in wanted]
    result = benchmark(curves, Conditions(max_slowdown, minutes, noise, seeds))
    click.echo(json.dumps(result, indent=2) if as_json else "\n".join(table(result)))


@command.command()
@click.option("--only", metavar="LIST", help="Traces; all unless told.")
@json_option
def oracle(only: str | None, json_path: Path | None) -> None:
    """Replay recorded allocations: the oracle, a plain cache and foresight. Needs no GPU."""
    from apex_gpu.bench.oracle.benchmark import report_comparisons

    for line in report_comparisons(only, json_path):
        click.echo(line)


@command.command("list")
def list_names() -> None:
    """Name the programs, their sets and the contenders."""
    from itertools import groupby

    from apex_gpu.bench import catalog, contenders

    for group, members in groupby(catalog.PROGRAMS, lambda program: program.group):
        click.echo(f"Set {group}")
        for program in members:
            click.echo(f"  {program.name:<18} {program.about}")
    click.echo("Contenders")
    for contender in contenders.CONTENDERS.values():
        click.echo(f"  {contender.name:<18} {contender.about}")

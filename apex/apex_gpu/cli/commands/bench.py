import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from apex_gpu.cli.options import Decorator, combined, path_option
from apex_gpu.errors import show
from apex_gpu.services.governor.options import BUDGET
from apex_gpu.support.option_types import Percent, Seconds

if TYPE_CHECKING:
    from apex_gpu.bench.runner import Bench

LAUNCH_CONTENDERS = "preload,run,always,observe"
LAUNCH_ROUNDS, LAUNCH_SECONDS = 3, 0.1
PROGRAM_CONTENDERS = "plain-again,preload,run"
PROGRAMS = "launch-bound,gpu-bound"
MIXED_PROGRAMS = "transformer-train,resnet18-train,llama-generate,unet,rl,jax-eager"
ROUNDS, SECONDS, WARM_UP, TIMEOUT = 5, 0.4, 1.5, 120

json_option = path_option(
    "--json", "json_path", type=Path, help="Save the results, as they arrive."
)
python_option = path_option(
    "--python", metavar="PATH", help="The Python that has PyTorch, if not APEX's own."
)
record_option = path_option(
    "--record", type=Path, metavar="DIR", help="Keep a recording of each `apex run`."
)
variant_option = click.option(
    "--variant",
    "variants",
    multiple=True,
    metavar="'NAME:BASE:VAR=x --option'",
    help="One more contender: BASE with more variables and `apex run` options.",
)
rehearse_option = click.option(
    "--rehearse", "rehearsal", is_flag=True, help="Check the programs on the CPU, at tiny sizes."
)
processes_option = click.option(
    "--processes", type=click.IntRange(1, 1000), help="The most to start together."
)
simulate_option = click.option("--simulate", is_flag=True, help="Use the simulated GPU.")


def list_option(name: str, default: str, help: str) -> Decorator:
    return click.option(name, default=default, metavar="LIST", help=help)


def turn_options(rounds: int, seconds: float, baseline: str = "plain") -> Decorator:
    return combined(
        click.option("--rounds", default=rounds, type=click.IntRange(1, 1000), help="Turns each."),
        click.option(
            "--seconds", default=seconds, type=Seconds(60), help=f"Length of {baseline}'s turn."
        ),
    )


@contextmanager
def benchmarking(options: dict[str, Any]) -> Iterator["Bench"]:
    """Removes the options that describe the set-up, and leaves the benchmark's own."""
    from apex_gpu.bench.runner import Bench
    from apex_gpu.bench.workspace import workspace
    from apex_gpu.job.baseline import interrupt_on_termination

    interrupt_on_termination()
    python, timeout = options.pop("python", None), options.pop("timeout", TIMEOUT)
    with workspace(python, timeout, options.pop("simulate", False)) as space:
        yield (bench := Bench(space, options.pop("json_path")))
    click.get_current_context().exit(int(bench.failed))


@click.group(invoke_without_command=True, context_settings={"show_default": True})
@json_option
@python_option
@simulate_option
@click.pass_context
def command(context: click.Context, /, **options: Any) -> None:
    """Measure APEX on this machine.

    With no subcommand: the cost of a launch, then eight launch-bound programs and a GPU-bound
    one. The exit status is 1 if a contender failed or APEX changed an output.
    """
    if context.invoked_subcommand:
        if any(options.values()):
            raise click.UsageError(f"put the options after `{context.invoked_subcommand}`")
        return
    with benchmarking(options) as bench:
        bench.launch(LAUNCH_CONTENDERS, (), LAUNCH_ROUNDS, LAUNCH_SECONDS)
        timing = {"rounds": ROUNDS, "seconds": SECONDS, "warm_up": WARM_UP}
        bench.programs(PROGRAMS, PROGRAM_CONTENDERS, (), overlap=True, processes=None, **timing)


@command.command()
@list_option("--contenders", LAUNCH_CONTENDERS, "Who runs beside plain.")
@variant_option
@turn_options(LAUNCH_ROUNDS, LAUNCH_SECONDS)
@json_option
@simulate_option
def launch(**options: Any) -> None:
    """Time cuLaunchKernel from a C program."""
    with benchmarking(options) as bench:
        bench.launch(**options)


@command.command()
@list_option("--only", PROGRAMS, "Programs, sets or `all`.")
@list_option("--contenders", PROGRAM_CONTENDERS, "Who runs beside plain.")
@variant_option
@turn_options(ROUNDS, SECONDS)
@json_option
@click.option("--warm-up", default=WARM_UP, type=Seconds(600), help="Length of plain's warm-up.")
@click.option(
    "--timeout", default=TIMEOUT, type=Seconds(3600), help="For a start; compiling gets 4x."
)
@record_option
@click.option("--overlap/--no-overlap", default=True, help="Start several programs together.")
@processes_option
@rehearse_option
@python_option
def programs(**options: Any) -> None:
    """Time ordinary PyTorch and JAX programs.

    Each contender is a process of its own. They take turns, run the same number of steps, and
    have their outputs compared bit for bit. `apex bench list` names them all.
    """
    with benchmarking(options) as bench:
        bench.programs(**options)


@command.command()
@list_option("--only", "all", "Architectures or libraries.")
@list_option("--measure", "bits,speed", "One or both.")
@click.option("--steps", default=50, type=click.IntRange(1, 10_000), help="Whose bits compare.")
@turn_options(3, 0.15, "`apex run`")
@click.option("--timeout", default=TIMEOUT, type=Seconds(3600), help="For a start, or all steps.")
@rehearse_option
@json_option
@python_option
def architectures(**options: Any) -> None:
    """Check and time `graphs` on models from five libraries.

    Bits: every output, weight, buffer and generator is compared with plain's, under
    APEX_GRAPHS=always. Speed: `graphs`, left to decide, takes turns with default `apex run`.
    """
    with benchmarking(options) as bench:
        bench.architectures(**options)


@command.command()
@list_option("--only", "all", "The programs to run.")
@list_option("--against", "graphs", "The contenders beside `apex run`.")
@variant_option
@click.option(
    "--scale", default=1.0, type=click.FloatRange(0.01, 100), help="Of the data; 1 takes a minute."
)
@click.option("--together", is_flag=True, help="Run the contenders at once, which skews times.")
@click.option("--deterministic", is_flag=True, help="Use PyTorch's deterministic algorithms.")
@click.option("--timeout", default=600, type=Seconds(86400), help="For one run.")
@rehearse_option
@json_option
@python_option
def whole(**options: Any) -> None:
    """Time whole programs, from their start to their last checkpoint.

    Their logged figures and final weights are compared with those of default `apex run`.
    """
    with benchmarking(options) as bench:
        bench.whole(**options)


@command.command()
@list_option("--only", PROGRAMS, "Programs, sets or `all`.")
@list_option("--contenders", "run", "Kinds of `apex run`.")
@click.option("--seconds", default=3.0, type=Seconds(60), help="Length of each run.")
@record_option
@json_option
@python_option
def accuracy(**options: Any) -> None:
    """Check reported steps and GPU times against the truth and torch.profiler."""
    with benchmarking(options) as bench:
        bench.accuracy(**options)


@command.command()
@list_option("--only", MIXED_PROGRAMS, "What runs beside the server.")
@variant_option
@click.option("--seconds", default=300.0, type=Seconds(86400), help="Length of the run.")
@rehearse_option
@json_option
@python_option
def endurance(**options: Any) -> None:
    """Keep a server and a mix of programs running, and compare bits, memory and latency."""
    with benchmarking(options) as bench:
        bench.endurance(**options)


@command.command()
@list_option("--only", "all", "The benchmarks to run.")
@variant_option
@click.option("--timeout", default=TIMEOUT, type=Seconds(3600), help="For a contender's turn.")
@json_option
@python_option
def memory(**options: Any) -> None:
    """Time the pool, `compress`, `l2` and `spill`.

    It needs the GPU to itself, and `spill` fills its memory for a moment. The benchmarks are cupy,
    empty-cache, whole-program, pair, thrust, compress, l2 and spill; the last five need nvcc.
    """
    with benchmarking(options) as bench:
        bench.memory(**options)


@command.command()
@list_option("--only", "all", "The programs to run.")
@turn_options(ROUNDS, SECONDS)
@click.option("--warm-up", default=60.0, type=Seconds(600), help="Longest wait for the analysis.")
@json_option
@python_option
@simulate_option
def scheduler(**options: Any) -> None:
    """Time `batch` and `reorder`, and compare the bits after every turn.

    The programs are chain, chains, slow-chains, stencil, stencil-graph and inception-graph. The
    last needs torchvision, and the others a C compiler and ptxas.
    """
    with benchmarking(options) as bench:
        bench.scheduler(**options)


@command.command()
def control() -> None:
    """Time the control plane, on made-up records. Needs no GPU."""
    from apex_gpu.bench.control_plane import measurements

    show(measurements())


@command.command()
def scrape() -> None:
    """Time a Prometheus scrape of 64 processes. Needs no GPU."""
    from apex_gpu.bench.scrape import measurements

    show(measurements())


@command.command()
@list_option("--only", "all", "The commands to time.")
@click.option("--rounds", default=3, type=click.IntRange(1, 1000), help="Runs each.")
def width(only: str, rounds: int) -> None:
    """Time every command on a small and a ten times larger input. Needs no GPU."""
    from apex_gpu.bench.width.table import measurements
    from apex_gpu.job.baseline import interrupt_on_termination

    interrupt_on_termination()
    show(measurements(only, rounds))


@command.command()
@click.argument("path", metavar="CURVES.csv", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--max-slowdown", "max_slowdown_percent", default=5.0, type=BUDGET, help="The budget."
)
@click.option("--minutes", default=60, type=click.IntRange(1, 1440), help="The job's length.")
@click.option(
    "--noise", "noise_percent", default=1.0, type=Percent(0, 20), help="In speed, and in power."
)
@click.option("--seeds", default=1, type=click.IntRange(1, 100), help="Runs of each curve.")
@list_option("--gpus", "all", "The GPUs whose curves are replayed.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def governor(path: Path, gpus: str, as_json: bool, **conditions: Any) -> None:
    """Replay the power governor on measured curves. Needs no GPU.

    The file has the columns set, gpu, workload, setting, time_s and energy_j.
    """
    from apex_gpu.bench.governor.benchmark import Conditions, benchmark, table
    from apex_gpu.bench.governor.curves import read_curves
    from apex_gpu.bench.selection import select

    curves = read_curves(path)
    wanted = select(gpus, sorted({curve.gpu for curve in curves}), "GPU", lambda gpu: [gpu])
    result = benchmark([each for each in curves if each.gpu in wanted], Conditions(**conditions))
    click.echo(json.dumps(result, indent=2) if as_json else "\n".join(table(result)))


@command.command()
@list_option("--only", "all", "The traces to replay.")
@json_option
def oracle(only: str, json_path: Path | None) -> None:
    """Replay recorded allocations: the oracle, a plain cache and foresight. Needs no GPU."""
    from apex_gpu.bench.oracle.benchmark import report_comparisons

    show(report_comparisons(only, json_path))


@command.command("list")
def list_names() -> None:
    """Name the programs, their sets and the contenders."""
    from itertools import groupby

    from apex_gpu.bench import catalog, contenders
    from apex_gpu.bench.architectures.catalog import ARCHITECTURES
    from apex_gpu.bench.whole import WHOLE_PROGRAMS

    for title, programs in (
        ("Set {}", catalog.PROGRAMS),
        ("Architectures from {}", ARCHITECTURES),
        ("Whole programs", WHOLE_PROGRAMS),
    ):
        for group, members in groupby(programs, lambda program: program.group):
            click.echo(title.format(group))
            for program in members:
                click.echo(f"  {program.name:<18} {program.about}")
    click.echo("Contenders")
    for contender in contenders.CONTENDERS.values():
        click.echo(f"  {contender.name:<18} {contender.about}")

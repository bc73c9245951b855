import os

import click

STEPS, ROUNDS = 400, 15


@click.command()
@click.option("--simulate", is_flag=True, help="Use the simulated GPU even if there is a real one.")
def command(simulate: bool) -> None:
    """Run a small CUDA program with and without APEX.

    Where there is no GPU it runs on the simulator, and says so.
    """
    from apex_gpu.errors import ApexError, show
    from apex_gpu.job.baseline import check_baseline_is_plain
    from apex_gpu.job.demo.runner import NoGpu, run_demo
    from apex_gpu.job.demo.summary import demo_lines
    from apex_gpu.job.environment import with_simulator

    check_baseline_is_plain(os.environ)
    click.echo(f"Running {ROUNDS * STEPS:,} steps of tiny kernels, without APEX and then under it.")
    try:
        demo = run_demo(STEPS, with_simulator(os.environ) if simulate else os.environ, ROUNDS)
    except NoGpu as error:
        click.echo(f"No GPU: {error}. Using the simulator.")
        demo = run_demo(STEPS, with_simulator(os.environ), ROUNDS)

    show(demo_lines(demo, cores=len(os.sched_getaffinity(0))))
    launches = demo.plain["launches"]
    if not demo.results_match:
        raise ApexError("the results differ; please report this with the output of `apex doctor`")
    if not demo.saw_every_launch:
        raise ApexError(f"APEX saw {demo.report['launches']:,} of {launches:,} launches")
    click.echo(f"The results are identical, and APEX saw all {launches:,} launches.")
    where = ", on a machine with a GPU" * demo.simulated
    click.echo(f"Now try your own program{where}: apex run -- python train.py")

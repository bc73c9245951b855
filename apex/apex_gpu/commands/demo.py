import os

import click

STEPS = 1000


@click.command()
@click.option("--simulate", is_flag=True, help="Use the simulated GPU even if there is a real one.")
def command(simulate: bool) -> None:
    """Run a small CUDA program with and without APEX.

    Where there is no GPU it runs on the simulator, and says so.
    """
    from apex_gpu.demo.trial import NoGpu, run_trial
    from apex_gpu.errors import ApexError
    from apex_gpu.job.environment import with_simulator
    from apex_gpu.text import duration, printable

    try:
        trial = run_trial(STEPS, with_simulator(os.environ) if simulate else os.environ)
    except NoGpu as error:
        click.echo(f"No GPU: {error}. Using the simulator.")
        trial = run_trial(STEPS, with_simulator(os.environ))

    label = " (simulated)" if trial.report["simulated"] else ""
    launches = trial.plain["launches"]
    click.echo(f"{STEPS:,} steps of {launches // STEPS} tiny kernels, one run each,")
    click.echo(f"on {printable(trial.plain['device'])}{label}:\n")
    for name, result in (("without APEX", trial.plain), ("under APEX", trial.under_apex)):
        click.echo(f"  {name:<14}{duration(result['seconds'] / STEPS)} a step{label}")
    click.echo(f"\n{trial.summary}")
    if not trial.results_match:
        raise ApexError("the results differ; please report this with the output of `apex doctor`")
    if not trial.saw_every_launch:
        raise ApexError(f"APEX saw {trial.report['launches']:,} of {launches:,} launches")
    click.echo(f"The results are identical, and APEX saw all {launches:,} launches.")
    click.echo("Now try your own program: apex run -- python train.py")

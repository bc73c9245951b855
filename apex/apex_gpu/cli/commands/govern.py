import click

from apex_gpu.services.governor.options import BUDGET, GovernorOptions


@click.command()
@click.option("--max-slowdown", type=BUDGET, help="How much longer jobs may take.")
@click.option("--dry-run", is_flag=True, help="Say what it would do, and change nothing.")
@click.option("--restore", is_flag=True, help="Undo what a killed governor left, and exit.")
@click.option("--simulate", is_flag=True, help="Use the simulated GPU.")
def command(max_slowdown: float | None, dry_run: bool, restore: bool, simulate: bool) -> None:
    """Save GPU energy within a slow-down budget (needs root).

    It lowers the clock or the power limit under every user's APEX jobs, until it is stopped, and
    then puts the settings back. It has been run on the simulator only.
    """
    if restore and (dry_run or max_slowdown is not None):
        raise click.UsageError("--restore goes with neither --max-slowdown nor --dry-run")
    if not restore and max_slowdown is None:
        raise click.UsageError("give a budget; for example: apex govern --max-slowdown 5")
    from apex_gpu.job import govern_daemon

    if max_slowdown is None:
        govern_daemon.restore(simulate)
    else:
        govern_daemon.serve(GovernorOptions.read(max_slowdown, dry_run), simulate)

import click

from apex_gpu.cli.options import all_users_option


@click.command()
@all_users_option
@click.option("--json", "as_json", is_flag=True, help="Print the JSON report instead.")
def command(all_users: bool, as_json: bool) -> None:
    """Show what each process under APEX is doing now.

    It reads shared memory alone, so it works when a job or the driver hangs.
    """
    from apex_gpu.errors import show
    from apex_gpu.services.monitor import Monitor
    from apex_gpu.views.report import report_json
    from apex_gpu.views.status import status_lines

    with Monitor(all_users, read_gpus=False, keep_ended=True) as monitor:
        snapshot = monitor.snapshot()
    if as_json:
        click.echo(report_json(snapshot), nl=False)
        return
    show(status_lines(snapshot))
    if not snapshot.processes and not snapshot.unwatched:
        click.echo("No CUDA process is running under APEX. Start one with: apex run -- CMD")

"""The `apex-dashboard` command."""

import os
import sys

import click

from apex_gpu.cli import invoke
from apex_gpu.cli.options import all_users_option
from apex_gpu.support.option_types import Seconds

SHORTEST_INTERVAL = 0.1
# Energy a step needs readings that are a second apart, taken after the steps were found.
ONCE_INTERVALS = 2


@click.command()
@click.option("--once", is_flag=True, help="Watch for two intervals, print that and exit.")
@click.option("--json", "as_json", is_flag=True, help="Like --once, as the JSON report.")
@click.option("--interval", default=1.0, type=Seconds(60), help="Between updates; 1 unless told.")
@all_users_option
def command(once: bool, as_json: bool, interval: float, all_users: bool) -> None:
    """Watch the GPUs, and every process of yours that runs under APEX.

    It attaches to jobs that are already running and changes nothing in them. Without a terminal
    it acts as with --once.
    """
    from apex_gpu.views.dashboard.history import History, live_snapshots

    if interval < SHORTEST_INTERVAL:
        raise click.UsageError(f"--interval must be at least {SHORTEST_INTERVAL} seconds")
    snapshots = live_snapshots(all_users, interval)
    is_terminal = all(each and each.isatty() for each in (sys.stdin, sys.stdout))
    if once or as_json or not is_terminal or os.environ.get("TERM") == "dumb":
        from apex_gpu.views.dashboard.once import once_lines
        from apex_gpu.views.report import report_json

        history = History()
        for _ in range(1 + ONCE_INTERVALS):
            history.add(next(snapshots))
        text = report_json(history.latest) if as_json else "\n".join(once_lines(history))
        click.echo(text.rstrip("\n"))
        return

    from apex_gpu.views.dashboard.app import Dashboard

    dashboard = Dashboard(snapshots)
    dashboard.run()
    sys.exit(dashboard.return_code)


def main() -> None:
    invoke(command, "apex-dashboard")


if __name__ == "__main__":
    main()

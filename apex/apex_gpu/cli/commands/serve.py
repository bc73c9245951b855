import click

from apex_gpu.cli.options import all_users_option
from apex_gpu.views.metrics import DEFAULT_HOST, DEFAULT_PORT


@click.command(context_settings={"show_default": True})
@click.option("--host", default=DEFAULT_HOST, help="Where to listen; 0.0.0.0 is everywhere.")
@click.option("--port", default=DEFAULT_PORT, type=click.IntRange(0, 65535), help="0 picks one.")
@all_users_option
def command(host: str, port: int, all_users: bool) -> None:
    """Serve Prometheus metrics for this machine, at /metrics.

    It follows every process under `apex run` or LD_PRELOAD, and every GPU, and is the memory oracle
    of the preloaded ones. Jobs do not depend on it, so it can be started and stopped at any time.
    """
    import math
    import signal
    import sys

    from apex_gpu.errors import say
    from apex_gpu.services.monitor import Monitor
    from apex_gpu.views.metrics.server import MetricsServer

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with Monitor(all_users, runs_services=True) as monitor, MetricsServer(host, port) as server:
        say(f"metrics are at {server.url}")
        known: list[str] = []
        while True:
            if server.is_due:
                snapshot = monitor.snapshot()
                server.publish(snapshot)
                problems = [*snapshot.problems, *snapshot.missing_readings]
                for problem in problems:
                    if problem not in known:
                        say(problem)
                known = problems
            else:
                monitor.poll()
            monitor.wait(math.inf, server.demand)

"""The metrics of one `apex run`."""

from dataclasses import replace

from apex_gpu.errors import ApexError, say
from apex_gpu.model.snapshot import Snapshot
from apex_gpu.views.metrics.server import MetricsServer


def serve_job_metrics(host: str, port: int) -> MetricsServer | None:
    """A port that cannot be had costs the job its metrics and nothing more."""
    try:
        server = MetricsServer(host, port)
    except ApexError as error:
        say(f"{error.message}; the job runs without them")
        return None
    if not port:
        say(f"metrics are at {server.url}")
    return server


def with_gpus_in_use(snapshot: Snapshot) -> Snapshot:
    """A run's snapshot keeps the last readings of GPUs that it no longer uses."""
    live = [process for process in snapshot.processes if process.state.alive]
    in_use = {uuid for process in live for uuid in process.state.gpus}
    in_use |= {gpu.mig_parent for gpu in snapshot.gpus if gpu.uuid in in_use and gpu.mig_parent}
    return replace(snapshot, gpus=[gpu for gpu in snapshot.gpus if gpu.uuid in in_use])

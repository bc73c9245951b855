"""The metrics of one `apex run`."""

from dataclasses import replace

from apex_gpu.errors import ApexError, say
from apex_gpu.metrics.server import MetricsServer
from apex_gpu.snapshot import Snapshot


class JobMetrics:
    """A port that cannot be had costs the job its metrics and nothing more."""

    def __init__(self, host: str, port: int) -> None:
        self._server: MetricsServer | None = None
        try:
            self._server = MetricsServer(host, port)
        except ApexError as error:
            say(f"{error.message}; the job runs without them")
        else:
            if not port:
                say(f"metrics are at {self._server.url}")

    @property
    def is_serving(self) -> bool:
        return self._server is not None

    def publish(self, snapshot: Snapshot) -> None:
        if self._server:
            # A run's snapshot keeps the last readings of GPUs that it no longer uses.
            live = [process for process in snapshot.processes if process.state.alive]
            in_use = {uuid for process in live for uuid in process.state.gpus}
            gpus = [gpu for gpu in snapshot.gpus if gpu.uuid in in_use]
            self._server.exposition.publish(replace(snapshot, gpus=gpus))

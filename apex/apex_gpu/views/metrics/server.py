"""Serves /metrics from threads of its own.

prometheus_client's server is not used: it waits for ever on a silent client, and prints a
traceback, into the job's log, when one hangs up.
"""

import gzip
import math
import os
import socket
import socketserver
import threading
import time
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from io import FileIO
from typing import Any

from apex_gpu.errors import ApexError
from apex_gpu.model.snapshot import Snapshot
from apex_gpu.views.metrics import PUBLISH_SECONDS
from apex_gpu.views.metrics.exposition import Exposition

PATH = "/metrics"
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
CLIENT_TIMEOUT_SECONDS = 10
REFRESH_SECONDS = 2.0


class _Handler(BaseHTTPRequestHandler):
    server: "MetricsServer"
    timeout = CLIENT_TIMEOUT_SECONDS

    def handle(self) -> None:
        with suppress(OSError):
            super().handle()

    def do_GET(self) -> None:
        if self.path.partition("?")[0] != PATH:
            self.send_error(HTTPStatus.NOT_FOUND, explain=f"APEX's metrics are at {PATH}")
            return
        body = self.server.scrape()
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", CONTENT_TYPE)
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            body = gzip.compress(body, compresslevel=1)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


class MetricsServer(socketserver.ThreadingTCPServer):
    """Listens from the start. Raises ApexError if it cannot.

    `demand` is readable while a scrape waits for a snapshot, to wake a monitor that sleeps.
    """

    allow_reuse_address = daemon_threads = True
    request_queue_size = 64

    def __init__(self, host: str, port: int) -> None:
        self.exposition = Exposition()
        self._published, self._due_at = threading.Condition(), -math.inf
        try:
            family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            self.address_family = family
            super().__init__((str(address[0]), port), _Handler)
        except (OSError, UnicodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "not a host name"
            raise ApexError(f"cannot serve metrics on {_joined(host, port)}: {cause}") from error
        self.demand = FileIO(os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC), "r+")
        # With no interval to poll at, it sleeps until a client comes or the socket is shut.
        threading.Thread(target=self.serve_forever, args=[None], daemon=True).start()

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due_at

    def publish(self, snapshot: Snapshot) -> None:
        self.exposition.publish(snapshot)
        with self._published:
            self.demand.read(8)
            self._due_at = time.monotonic() + PUBLISH_SECONDS
            self._published.notify_all()

    def scrape(self) -> bytes:
        with self._published:
            if self.is_due and not self.demand.closed:
                os.eventfd_write(self.demand.fileno(), 1)
                self._published.wait(REFRESH_SECONDS)
            # Even a scrape each second must not get these figures again: its rates would be 0.
            self._due_at = min(self._due_at, time.monotonic() + PUBLISH_SECONDS / 2)
        return self.exposition.render()

    @property
    def url(self) -> str:
        return f"http://{_joined(*self.socket.getsockname()[:2])}{PATH}"

    def __exit__(self, *_: object) -> None:
        self.socket.shutdown(socket.SHUT_RDWR)
        self.shutdown()
        self.server_close()
        with self._published:
            self.demand.close()


def _joined(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

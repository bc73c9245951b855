"""Prometheus metrics. This module imports nothing, so that commands can read its defaults."""

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 9739
PUBLISH_SECONDS = 1.0

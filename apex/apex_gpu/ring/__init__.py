"""Reads the shared memory that the shim writes. Nothing found there is trusted."""

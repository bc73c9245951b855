"""Starts a job under the shim and stands by it. Light imports only: the job waits for them."""

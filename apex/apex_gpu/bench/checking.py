"""A fixed number of steps from a fresh start, after which everything is compared."""

from collections.abc import Sequence

from apex_gpu.bench.worker_group import WorkerGroup, ask_together, counting, running


def check(groups: Sequence[WorkerGroup], steps: int) -> None:
    """Starts them all at once, fills in their measurements, and ends them."""
    with running(groups):
        with counting(groups):
            answers = ask_together(groups, "check", steps=steps)
        for group, (reply, *_) in answers:
            measured = group.measurement
            measured.first_digest, measured.digest = reply["first_digest"], reply["digest"]
            measured.finite, measured.steps = reply["finite"], reply["steps"]
            measured.checked_seconds = reply["seconds"]
            measured.outputs_change = reply["outputs_change"]
            group.record_shim(steps)

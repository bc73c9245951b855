"""What `graphs` has replayed, in words."""

from collections.abc import Iterator

from apex_gpu.model.snapshot import Process
from apex_gpu.support.text import counted


def replayed(process: Process) -> str:
    calls = counted(process.state.counters.get("calls_replayed", 0), "call")
    share = process.steps.replayed_share if process.steps else 0
    return f"replayed {calls}" + f", with {share:.0%} of a step's kernels" * bool(share)


def agent_lines(process: Process) -> Iterator[str]:
    """Once the feature has stepped aside, its detail is shown with the reason."""
    feature = process.state.features.get("graphs")
    if feature and feature.reason == "active" and feature.detail:
        yield f"graphs: {feature.detail}"


def replay_lines(process: Process) -> Iterator[str]:
    if process.state.counters.get("calls_replayed"):
        yield f"graphs {replayed(process)}"
    yield from agent_lines(process)

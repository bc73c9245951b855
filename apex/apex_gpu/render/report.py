"""The JSON report. Users store it, so keys are only ever added."""

import json
from dataclasses import asdict
from typing import Any

from apex_gpu.snapshot import Process, Snapshot

FORMAT_VERSION = 1
SUMMED = (
    "launches",
    "launches_deferred",
    "launches_batched",
    "graph_launches",
    "blas_calls",
    "blas_deferred",
    "allocations",
    "pool_hits",
)


def _process(process: Process) -> dict[str, Any]:
    rest = asdict(process)
    identity, state = rest.pop("identity"), rest.pop("state")
    del state["name_launches"]
    return {**identity, **state.pop("counters"), **state, **rest}


def report_json(snapshot: Snapshot, simulated: bool = False, exit_status: int | None = None) -> str:
    report = {
        "format_version": FORMAT_VERSION,
        "simulated": simulated or snapshot.simulated,
        "exit_status": exit_status,
        **{counter: snapshot.total(counter) for counter in SUMMED},
        "records_dropped": sum(process.state.records_dropped for process in snapshot.processes),
        "steps": 0,
        "processes": [_process(process) for process in snapshot.processes],
        "problems": snapshot.problems,
    }
    return json.dumps(report, indent=2) + "\n"

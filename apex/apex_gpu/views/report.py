"""The JSON report. Users store it, so keys are only ever added."""

import json
from dataclasses import fields
from typing import Any

from apex_gpu.model.figures import PROCESS_FIGURES, SUMMED
from apex_gpu.model.snapshot import Process, Snapshot
from apex_gpu.views.schedule import critical_path, leading_dag

FORMAT_VERSION = 1


def _process(process: Process) -> dict[str, Any]:
    entry = {figure.key: figure.read(process) for figure in PROCESS_FIGURES if figure.key}
    dag = leading_dag(process)
    return entry | {"critical_path": critical_path(dag, process) if dag else None}


def _fields(value: Any) -> dict[str, Any]:
    """vars() would leave out the defaults of a value from an older recording."""
    return {field.name: getattr(value, field.name) for field in fields(value)}


def report_json(snapshot: Snapshot, simulated: bool = False, exit_status: int | None = None) -> str:
    busiest = snapshot.busiest
    steps = busiest.steps if busiest else None
    report = {
        "format_version": FORMAT_VERSION,
        "unix_time": snapshot.unix_time,
        "simulated": simulated or snapshot.simulated,
        "exit_status": exit_status,
        **{counter: snapshot.total(counter) for counter in SUMMED},
        "records_dropped": snapshot.records_dropped,
        "steps": steps.count if steps else 0,
        "step_seconds": steps.seconds if steps else None,
        "verdict": busiest.verdict if busiest else None,
        "energy": snapshot.energy,
        "governing": snapshot.governing,
        "stragglers": snapshot.stragglers,
        "processes": [_process(process) for process in snapshot.processes],
        "unlisted": snapshot.unlisted,
        "unwatched": snapshot.unwatched,
        "gpus": snapshot.gpus,
        "problems": snapshot.problems,
    }
    return json.dumps(report, indent=2, default=_fields) + "\n"

"""Turns what record_traces.py recorded into the traces that `apex bench oracle` replays.

python scripts/oracle/extract_traces.py UNPACKED_ARCHIVE/traces
"""

import json
import lzma
import sys
from pathlib import Path

import numpy as np

from apex_gpu.analysis.recording.reader import find_recordings
from apex_gpu.bench.oracle.traces import MICROSECOND, trace_path
from apex_gpu.model.events import Update
from apex_gpu.ring.layout import FAILED, Kind
from apex_gpu.services.oracle.calls import as_calls, is_named
from apex_gpu.services.oracle.costs import free_seconds
from apex_gpu.services.oracle.plan import Array

# A recorded free includes the driver's own work. Taking off more than its usual time keeps the
# waits, in which the oracle may allocate for nothing, on the short side.
FREE_MARGIN = 1.5


def save_trace(name: str, calls: Array) -> None:
    times = np.round(calls["time"] / MICROSECOND)
    table = [
        calls["bytes"],
        np.diff(times, prepend=times[0]),
        np.round(calls["wait"] / MICROSECOND),
    ]
    trace_path(name).write_bytes(lzma.compress(np.array(table, "<i8").tobytes()))


def extract(folder: Path, start: float, end: float) -> Array:
    events = find_recordings([folder])[0].events()
    updates = [event for event in events if isinstance(event, Update)]
    who = max(updates, key=lambda update: len(update.records)).identity
    updates = [update for update in updates if update.identity == who]
    if any(update.lost for update in updates):
        raise SystemExit(f"{folder} has lost records")
    names = [name for update in updates for name in update.new_names]
    records = np.concatenate([update.records for update in updates])
    records = records[(records["flags"] & FAILED) == 0]

    sizes, is_busy = {}, False
    may_wait = np.zeros(len(records), bool)
    for index, (kind, address, amount) in enumerate(records[["kind", "object", "amount"]].tolist()):
        may_wait[index] = is_busy
        if kind == Kind.ALLOC:
            sizes[address] = amount
        elif kind == Kind.FREE:
            records["amount"][index] = sizes.pop(address, 0)
        if kind not in (Kind.ALLOC, Kind.GPU_TIME):
            is_busy = kind not in (Kind.FREE, Kind.SYNC)

    calls = as_calls(records, who.start_ticks, who.ticks_per_second)
    own_work = FREE_MARGIN * free_seconds(-calls["bytes"]) * (calls["bytes"] < 0)
    waits = np.maximum(calls["wait"] - own_work, MICROSECOND)
    calls["wait"] = waits * (may_wait & (calls["bytes"] <= 0))
    moments = calls["time"] + who.start_unix_ns / 1e9
    is_wanted = (calls["bytes"] != 0) | is_named(records, names, "cuCtxSynchronize")
    return np.asarray(calls[is_wanted & (moments >= start) & (moments <= end)])


if __name__ == "__main__":
    root = Path(sys.argv[1])
    for name, turn in json.loads((root / "turns.json").read_text()).items():
        save_trace(name, extract(root / name, turn["start"], turn["end"]))

"""Recordings with right checksums and wrong contents, through the analysis to every renderer."""

import json
import zlib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import strategies as st

from apex_gpu.analysis.recording import format as stored
from apex_gpu.analysis.recording.reader import Recording, merged_snapshot
from apex_gpu.errors import ApexError
from apex_gpu.ring.layout import RECORD
from apex_gpu.ring.segment import COUNTERS
from apex_gpu.ring.state import Call, Feature, State
from apex_gpu.ring.vocabulary import FEATURES
from control.traces import IDENTITY, START
from fuzz.length import fuzzed
from fuzz.renderers import render_stored
from fuzz.values import NAMES, SCHEDULE, damaged_json, records
from views.harness import GPU

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
HEADER = stored.FILE_HEADER.pack(stored.MAGIC, stored.VERSION)
# Enough updates for memory to be seen growing.
SECONDS = range(1, 14)


def update(rank, second):
    state = State(
        ticks=second * 10**9,
        alive=second != SECONDS[-1],
        switched_off=False,
        gpus=[GPU.uuid],
        counters=dict.fromkeys(COUNTERS, second << 24) | {"device_bytes": 80 << 30},
        inline_launches={"first_use": 3},
        deferred_launch_seconds=6e-8,
        inline_launch_seconds=3e-6,
        features=dict.fromkeys(FEATURES, Feature("active", "")) | {"l2": Feature("no_gain", "x")},
        calls=[Call(1, NAMES[4], 0.5)],
        queue_depth=1,
        queue_age_seconds=0.1,
        records_dropped=2,
        name_launches=[second] * len(NAMES),
        schedule=SCHEDULE,
    )
    content = {"type": "update", "id": str(rank), "lost": 0, "new_names": [], "state": state}
    first = {"identity": replace(IDENTITY, id=str(rank), rank=rank), "new_names": NAMES}
    return content | (first if second == SECONDS[0] else {})


def whole_contents():
    contents = []
    for second in SECONDS:
        gpu = replace(GPU, energy_joules=100.0 * second, unavailable={"name": "why"})
        readings = {"type": "gpus", "unix_time": START + float(second), "gpus": [gpu]}
        contents += [update(0, second), update(1, second), readings]
    contents.append({"type": "omissions", "unwatched": {"ENOSPC": 2}, "problems": ["why"]})
    contents.append({"type": "end", "exit_status": 0, "capped": False})
    return json.loads(json.dumps(contents, default=vars))


CONTENTS = whole_contents()
# A process's first block has its identity, and its last has the counters that are shown.
BLOCKS = st.sampled_from([0, 1, -5, -4, -3, -2, -1]) | st.integers(0, len(CONTENTS) - 1)


def read_and_render(path):
    try:
        snapshot = merged_snapshot([Recording(path)])
    except ApexError as refusal:
        assert str(path) in refusal.message
        return None
    render_stored(snapshot, Recording(path).events())
    return snapshot


def write(path, contents, calls):
    blocks = (stored.encode_block(each, calls.get(place)) for place, each in enumerate(contents))
    path.write_bytes(HEADER + b"".join(blocks))
    return path


def test_the_fuzzers_starting_point_is_whole_and_rich(tmp_path):
    snapshot = read_and_render(write(tmp_path / "one.apexrec", CONTENTS, {}))
    assert (len(snapshot.processes), snapshot.problems[1:]) == (2, ["why"])
    assert snapshot.energy and snapshot.processes[0].memory.growth


@fuzzed(100, data=st.data())
@pytest.mark.slow
def test_any_contents(tmp_path, data):
    contents, calls = list(CONTENTS), {}
    for place in data.draw(st.lists(BLOCKS, max_size=3)):
        contents[place] = data.draw(damaged_json(contents[place]))
    for place in data.draw(st.lists(BLOCKS, min_size=1, max_size=3)):
        place %= len(contents)
        calls[place] = data.draw(records(start=place // 3 * 10**9))
    if data.draw(st.integers(0, 9)) == 9:
        contents.insert(data.draw(BLOCKS), contents[data.draw(BLOCKS)])
    read_and_render(write(tmp_path / "one.apexrec", contents, calls))


EDITS = st.lists(st.tuples(st.integers(0, 4000), st.integers(0, 9), st.binary(max_size=9)))


@fuzzed(100, layer=st.sampled_from(["file", "packed", "unpacked"]), edits=EDITS)
def test_any_bytes(tmp_path, layer, edits):
    def edited(data, name):
        data = bytearray(data)
        for place, length, new in edits if name == layer else ():
            start = place % (len(data) + 1)
            data[start : start + length] = new
        return bytes(data)

    block = stored.encode_block(CONTENTS[0], np.ones(20, RECORD))
    unpacked = edited(zlib.decompress(block[stored.BLOCK_HEADER.size :]), "unpacked")
    packed = edited(zlib.compress(unpacked), "packed")
    whole = HEADER + stored.BLOCK_HEADER.pack(len(packed), zlib.crc32(packed)) + packed
    (tmp_path / "one.apexrec").write_bytes(edited(whole, "file"))
    read_and_render(tmp_path / "one.apexrec")

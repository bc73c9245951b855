"""A process that writes anything at all, followed by all that `apex run` and `apex serve` run."""

import json
import os
from contextlib import contextmanager

import numpy as np
import pytest
from apex_gpu._reader import lib
from hypothesis import strategies as st

from apex_gpu.analysis.recording.reader import Recording, merged_snapshot
from apex_gpu.analysis.recording.writer import Recorder
from apex_gpu.bench.synthetic import SyntheticProcess
from apex_gpu.ring.layout import SEGMENT
from apex_gpu.services.monitor import Monitor
from apex_gpu.services.scheduler.mailbox import HEADER
from apex_gpu.services.scheduler.published import SUFFIX
from fuzz.length import fuzzed
from fuzz.renderers import LiveViews, render_stored
from fuzz.values import NAMES, SCHEDULE, WORDS, damaged_json, records
from scheduler.test_plans import message

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def leaves(kind, path=()):
    if kind.base.names:
        return [leaf for name in kind.base.names for leaf in leaves(kind.base[name], (*path, name))]
    return [path]


FIELDS = [each for each in leaves(SEGMENT) if each[-1] not in ("magic", "version")]
WORK = message([[(0, 4, lib.APEX_WRITES)], None, [(2, 6, lib.APEX_READS)], [(8, 9, 3)]])


def scribble(process, data):
    *parents, name = data.draw(st.sampled_from(FIELDS))
    parent = process.view
    for each in parents:
        parent = parent[each]
    value, kind = data.draw(WORDS), parent.dtype[name].base
    if kind.kind == "S":
        parent[name] = data.draw(st.binary(max_size=16)) * data.draw(st.sampled_from([1, 500]))
    elif np.ndim(parent[name]):
        parent[name][: data.draw(st.sampled_from([1, 3, 10**6]))] = np.uint64(value).astype(kind)
    else:
        parent[name] = np.uint64(value).astype(kind)


def fill_counters(process, data):
    """A line of a report often needs several counters to be set."""
    noise = data.draw(st.randoms(use_true_random=True))
    choices = data.draw(st.lists(WORDS, min_size=1, max_size=3))
    for name in SEGMENT["counters"].names:
        process.view["counters"][name] = noise.choice(choices)
    process.view["features"]["reason"] = [
        noise.choice([0, noise.randrange(50)]) for _ in range(lib.APEX_FEATURE_COUNT)
    ]


def work(process, data):
    written = data.draw(records(start=data.draw(st.sampled_from([0, 10**9, 10**12]))))
    written["subject"][written["subject"] >= lib.APEX_MAX_NAMES] = 0
    process.view["records_written"] %= 2**48
    with np.errstate(over="ignore"):
        process.write(written)


def send_message(process, data):
    body = bytearray(data.draw(st.sampled_from([WORK, WORK, WORK[:24], b""])))
    for place, value in data.draw(st.lists(st.tuples(st.integers(0, 60), WORDS), max_size=2)):
        body[4 * place : 4 * place + 4] = value.to_bytes(8, "little")[:4]
    number = process.view["messages_sent"] = int(process.view["messages_sent"]) % 500 + 1
    head = (data.draw(WORDS), data.draw(WORDS), data.draw(st.integers(0, 5)), number - 1)
    process.path.with_suffix(f".{number}.ask").write_bytes(np.array(head, HEADER).tobytes() + body)


def publish_schedule(process, data):
    schedule = data.draw(damaged_json(json.loads(json.dumps(SCHEDULE, default=vars))))
    process.path.with_suffix(SUFFIX).write_text(json.dumps(schedule))
    process.view["messages_sent"] = max(1, process.view["messages_sent"])


ACTIONS = st.sampled_from([work, work, scribble, fill_counters, send_message, publish_schedule])


@contextmanager
def ranks(folder, count):
    processes = [SyntheticProcess(folder, NAMES, rank=rank) for rank in range(count)]
    try:
        yield processes
    finally:
        for process in processes:
            process.end()
        for path in folder.iterdir():
            path.unlink()


@fuzzed(60, data=st.data())
@pytest.mark.slow
def test_any_segment_is_shown_and_recorded_or_named_as_a_problem(folder, tmp_path, data):
    path, views = tmp_path / "run.apexrec", LiveViews()
    path.unlink(missing_ok=True)
    recorder = Recorder(path)
    monitor = Monitor(read_gpus=False, keep_ended=True, runs_services=True, listener=recorder.add)
    with ranks(folder, data.draw(st.integers(1, 2))) as processes, monitor:
        for _ in range(data.draw(st.integers(1, 3))):
            for action in data.draw(st.lists(ACTIONS, min_size=1, max_size=5)):
                action(data.draw(st.sampled_from(processes)), data)
            views.render(monitor.snapshot())
        if data.draw(st.booleans()):
            os.truncate(processes[0].path, data.draw(st.integers(0, SEGMENT.itemsize)))
        live = monitor.final_snapshot()
    assert live.processes or live.problems
    recorder.close(0)
    stored = merged_snapshot([Recording(path)])
    assert (stored.problems, stored.total("launches")) == (live.problems, live.total("launches"))
    render_stored(stored, Recording(path).events())

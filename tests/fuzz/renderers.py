"""Every way to show a snapshot. Each must give text that its reader can parse."""

import io
import json

from prometheus_client.parser import text_string_to_metric_families

from apex_gpu.views.dashboard.history import History
from apex_gpu.views.dashboard.once import once_lines
from apex_gpu.views.metrics.exposition import Exposition
from apex_gpu.views.perfetto import Timeline
from apex_gpu.views.report import report_json
from apex_gpu.views.schedule import dag_drawing, leading_dag
from apex_gpu.views.status import status_lines
from apex_gpu.views.summary import summary_lines


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text.encode(), parse_constant=refuse)


def render_stored(snapshot, events):
    """As `apex report` does."""
    for line in summary_lines(snapshot, failed=True, top_kernels=15):
        line.encode()
    assert len(strict_json(report_json(snapshot))["processes"]) == len(snapshot.processes)
    timeline = io.StringIO()
    Timeline(snapshot, 0).write(events, timeline)
    assert strict_json(timeline.getvalue())["traceEvents"]
    for process in snapshot.processes:
        if dag := leading_dag(process):
            assert all(map(str.isprintable, dag_drawing(dag, process).split("\n")))


class LiveViews:
    def __init__(self):
        self._history, self._exposition = History(), Exposition()

    def render(self, snapshot):
        self._history.add(snapshot)
        assert all(map(str.isprintable, once_lines(self._history)))
        assert list(status_lines(snapshot)) or not snapshot.processes
        self._exposition.publish(snapshot)
        assert list(text_string_to_metric_families(self._exposition.render().decode()))

"""A batch or graph as the shim describes it, and its plan."""

import numpy as np

from apex_gpu._reader import ffi, lib
from apex_gpu.services.scheduler.mailbox import structure
from apex_gpu.support.longest_path import longest_path

COUNTS, TASK = structure("apex_work_counts"), structure("apex_task")
SPAN, EDGE = structure("apex_span"), structure("apex_edge")
PLAN_HEAD = structure("apex_plan_head")
# Branches cost the driver something too, so a slightly shorter path is not worth timing.
DEPTH_TO_BEAT = 0.95


class Work:
    """Raises ValueError for a message that is malformed."""

    def __init__(self, body: bytes) -> None:
        [counts] = np.frombuffer(body, COUNTS, 1).tolist()
        if not 0 < counts[0] <= lib.APEX_MAX_TASKS or max(counts) > len(body):
            raise ValueError("impossible counts")
        parts, offset = [], COUNTS.itemsize
        for kind, count in zip((TASK, SPAN, EDGE), counts, strict=True):
            parts.append(np.frombuffer(body, kind, count, offset).copy())
            offset += parts[-1].nbytes
        self.tasks, self.spans, self.order = parts
        self._arrays = [
            ffi.from_buffer(f"struct apex_{name}[]", part)
            for name, part in zip(("task", "span", "edge"), parts, strict=True)
        ]
        self.pointer = ffi.new("struct apex_work *", [*self._arrays, *counts])
        edges = np.empty(lib.APEX_MAX_EDGES, EDGE)
        count = lib.apex_plan(self.pointer, ffi.from_buffer("struct apex_edge[]", edges))
        if count < 0:
            raise ValueError("malformed, or with too many hazards")
        self.edges = edges[:count].copy()

    @property
    def is_worth_trying(self) -> bool:
        ones = [1] * len(self.tasks)
        planned, given = (longest_path(ones, each.tolist()) for each in (self.edges, self.order))
        return len(planned) < DEPTH_TO_BEAT * len(given)

    def answer(self) -> bytes:
        return np.array((self.is_worth_trying,), PLAN_HEAD).tobytes() + self.edges.tobytes()

    def hazards(self) -> list[list[int]]:
        """Each edge with its bits of enum apex_hazard."""
        return [[*edge, lib.apex_hazards(self.pointer, *edge)] for edge in self.edges.tolist()]

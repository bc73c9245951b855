"""What a scheduler has found, in a file beside the segment, where every monitor can read it."""

import json
import os
from contextlib import suppress
from pathlib import Path

from msgspec import convert

from apex_gpu.ring.segment import SegmentError, open_own
from apex_gpu.ring.state import Schedule
from apex_gpu.services.scheduler.mailbox import write_privately
from apex_gpu.support.untrusted_json import BAD_JSON, parse_json

SUFFIX = ".schedule"
LARGEST = 8 << 20


def publish(segment_path: Path, schedule: Schedule) -> None:
    write_privately(segment_path.with_suffix(SUFFIX), json.dumps(schedule, default=vars).encode())


def published_schedule(segment_path: Path) -> Schedule | None:
    with (
        suppress(OSError, SegmentError, *BAD_JSON),
        open(open_own(segment_path.with_suffix(SUFFIX), os.O_RDONLY), "rb") as file,
    ):
        return convert(parse_json(file.read(LARGEST)), Schedule)
    return None

"""Whether packed code reads %gridid. The shim checks by itself what is not packed."""

import struct

from apex_gpu._reader import lib
from apex_gpu.services.scheduler.access import fatbin
from apex_gpu.services.scheduler.access.result import Unresolved


def may_read_grid_id(entries: bytes) -> bool:
    """Takes some entries of a fatbin. What cannot be read may do anything."""
    codes = (each.unpack() for each in fatbin.entries_between(entries, 0, len(entries)))
    try:
        return not entries or any(lib.apex_may_read_grid_id(code, len(code)) for code in codes)
    except (Unresolved, ValueError, struct.error):
        return True

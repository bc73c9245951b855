"""Paths as the dynamic loader wants them."""

import os
import re
import zlib
from contextlib import suppress
from pathlib import Path

from apex_gpu.errors import ApexError
from apex_gpu.ring.folder import create_own_folder

# LD_PRELOAD and LD_LIBRARY_PATH split or expand at these, and have no way to quote them.
SPECIAL = re.compile(r"[ :;$]")


def loadable(path: Path) -> str:
    """Returns the path, or a lasting link to it if the loader would misread it."""
    if not path.exists():
        raise ApexError(f"{path} is missing: reinstall apex-gpu")
    if not SPECIAL.search(str(path)):
        return str(path)
    folder = create_own_folder().absolute() / f"link-{zlib.crc32(os.fsencode(path)):08x}"
    if SPECIAL.search(str(folder)):
        raise ApexError(
            f"the loader cannot use {path}: set APEX_DIR to a path with no space or ':'"
        )
    folder.mkdir(exist_ok=True)
    with suppress(FileExistsError):
        (folder / path.name).symlink_to(path)
    return str(folder / path.name)

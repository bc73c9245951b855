"""Describes `apex_gpu._reader`, the cffi module that compiles the shim's own layout and reader."""

import re
from pathlib import Path

from cffi import FFI

# setuptools wants paths relative to the project, which is where it runs.
SHARED = Path("native", "shared")
# cdef takes declarations and integer constants, and no other directive.
OTHER_DIRECTIVES = re.compile(r"^#(?!define \w+ \w).*$", re.MULTILINE)
FEATURES = re.findall(r"^FEATURE\((\w+,)", (SHARED / "features.inc").read_text(), re.MULTILINE)
INOTIFY = """
static const int IN_ATTRIB, IN_CLOSE_WRITE, IN_CREATE, IN_DELETE, IN_MOVE;
int inotify_init1(int flags);
int inotify_add_watch(int inotify, const char *path, uint32_t mask);
"""

builder = FFI()
for header in ("pool_plan.h", "pool_policy.h", "hazards.h", "messages.h", "layout.h", "shared.h"):
    text = (SHARED / header).read_text().replace('#include "features.inc"', "".join(FEATURES))
    builder.cdef(OTHER_DIRECTIVES.sub("", text))
builder.cdef(INOTIFY)
builder.set_source(
    "apex_gpu._reader",
    '#include <sys/inotify.h>\n#include "shared.h"',
    sources=sorted(map(str, SHARED.glob("*.c"))),
    depends=sorted(map(str, SHARED.iterdir())),
    include_dirs=[str(SHARED)],
    define_macros=[("_GNU_SOURCE", "1")],
)

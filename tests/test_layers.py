"""Imports point one way: each part of the code uses only those listed before it."""

import ast
import re
import sys
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "apex" / "apex_gpu"
PACKAGE_LAYERS = [
    "agent support",
    "_reader errors own_python paths",
    "ring",
    "model",
    "analysis",
    "services/governor services/oracle services/scheduler",
    "services",
    "views",
    "job",
    "bench",
    "cli",
    "__init__ __main__",
]
SHIM = Path(__file__).parents[1] / "native" / "intercept"
SHIM_LAYERS = [
    *("base", "record", "loader", "state", "queue", "calls"),
    "features/batch features/blas features/graphs features/host features/memory",
    "features/reorder",
    "features.c",
]


def wrong_way(layers, uses):
    """The (user, used) pairs of paths that do not point to an earlier layer.

    A layer names folders or files, which may not use each other. The longest match counts.
    """
    level = {part: number for number, layer in enumerate(layers) for part in layer.split()}

    def part_of(path):
        parts = [part for part in level if f"{path}/".startswith(f"{part}/")]
        assert parts, f"{path} is in no layer"
        return max(parts, key=len)

    return [
        (user, used)
        for user, used in uses
        if part_of(user) != part_of(used) and level[part_of(used)] >= level[part_of(user)]
    ]


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            # The agent is loaded under another name, so it alone needs these.
            assert not node.level or path.parent.name == "agent", f"{path} has a relative import"
            yield from (f"{node.module}.{each.name}" for each in node.names if not node.level)
        elif isinstance(node, ast.Import):
            yield from (each.name for each in node.names)


def test_the_package_is_in_layers():
    uses = [
        (str(path.relative_to(PACKAGE).with_suffix("")), name.partition(".")[2].replace(".", "/"))
        for path in PACKAGE.rglob("*.py")
        for name in imported_names(path)
        if name.startswith("apex_gpu.")
    ]
    assert wrong_way(PACKAGE_LAYERS, uses) == []
    outside = {user for user, used in uses if used.startswith("bench/") and user[:6] != "bench/"}
    assert outside == {"cli/commands/bench"}


def test_the_agent_needs_only_the_standard_library_and_torch():
    names = {name for path in (PACKAGE / "agent").glob("*.py") for name in imported_names(path)}
    assert {name.partition(".")[0] for name in names} - sys.stdlib_module_names == {"torch"}


def test_the_shim_is_in_layers():
    sources = {path: path.read_text() for path in SHIM.rglob("*.[chS]")}
    uses = [
        (str(path.relative_to(SHIM)), header)
        for path, text in sources.items()
        for header in re.findall(r'#include "(\w+/.*)"', text)
    ]
    assert len(uses) > len(sources)
    assert wrong_way(SHIM_LAYERS, uses) == []


def test_the_core_names_no_feature_but_the_queue():
    names = re.findall(r"^FEATURE\((\w+)", (SHIM.parent / "shared/features.inc").read_text(), re.M)
    core = [
        path for path in SHIM.rglob("*.[chS]") if "features" not in path.relative_to(SHIM).parts
    ]
    words = {word for path in core for word in re.findall(r"\w+", path.read_text())}
    assert words & set(names) == {"APEX_SUBMIT"}

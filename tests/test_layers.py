"""Imports point one way: each part of the code uses only those listed before it."""

import ast
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "apex" / "apex_gpu"
PACKAGE_LAYERS = [
    "support",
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
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{each.name}" for each in node.names)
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

"""Imports point one way, and `apex --help` loads nothing heavy."""

import ast
import subprocess
import sys
from pathlib import Path

import apex_gpu

PACKAGE = Path(apex_gpu.__file__).parent
# From the top. A module may import from its own subpackage and from lower layers only.
LAYERS = [
    "__init__ __main__",
    "commands dashboard.command dashboard.__main__",
    "cli",
    "bench",
    "compare doctor notebook",
    "demo",
    "dashboard govern_daemon job step_watch",
    "monitor",
    "governor metrics oracle scheduler",  # the services
    "render",
    "recording",
    "access analysis gpus switch",
    "contrast energy events",
    "snapshot",
    "ring",
    "errors",
    "_reader columns examples intervals longest_path nvml option_types own_python process_tree",
    "paths rebuild text",
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer.split()}


def part_of(module):
    first_two = ".".join(module.split(".")[:2])
    return first_two if first_two in DEPTH else module.partition(".")[0]


def imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{each.name}" for each in node.names)
        elif isinstance(node, ast.Import):
            yield from (each.name for each in node.names)


def test_imports_point_down_and_services_keep_apart():
    upward = set()
    for path in PACKAGE.rglob("*.py"):
        importer = part_of(".".join(path.relative_to(PACKAGE).with_suffix("").parts))
        for name in (each for each in imports(path) if each.startswith("apex_gpu.")):
            imported = part_of(name.removeprefix("apex_gpu."))
            assert {importer, imported} <= DEPTH.keys(), "give the new module a layer"
            if imported != importer and DEPTH[imported] <= DEPTH[importer]:
                upward.add((importer, imported))
    # The entry point finds the commands, and each entry point needs the other for completion.
    assert upward == {
        ("cli", "commands"),
        ("commands", "dashboard.command"),
        ("dashboard.__main__", "dashboard.command"),
    }


def test_help_loads_no_library_but_click():
    script = (
        "import atexit, sys; before = set(sys.modules); from apex_gpu.cli import main; "
        "atexit.register(lambda: print(*sys.modules.keys() - before, file=sys.stderr)); main()"
    )
    done = subprocess.run([sys.executable, "-c", script, "--help"], capture_output=True, text=True)
    loaded = {name.partition(".")[0] for name in done.stderr.split()}
    assert loaded - sys.stdlib_module_names == {"apex_gpu", "click"}

"""Registers the kernel. The notebook's own Python runs this file, and may lack APEX.

It takes a JSON request as its argument and prints the kernel's folder, or exits with one line.
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory


def register(name: str, display_name: str, prefix: str | None, launcher: list[str]) -> str:
    try:
        from ipykernel.kernelspec import get_kernel_dict, write_kernel_spec
        from jupyter_client.kernelspec import KernelSpecManager
    except ImportError:
        sys.exit(f"{sys.executable} has no ipykernel: install it there, or give another --python")

    manager = KernelSpecManager()
    kernels = Path(prefix, "share/jupyter/kernels") if prefix else Path(manager.user_kernel_dir)
    # Installing deletes a kernel of the same name, or hides one that is elsewhere.
    for folder in map(Path, filter(None, [kernels / name, manager.find_kernel_specs().get(name)])):
        if folder.exists() and not is_ours(folder):
            sys.exit(f"{folder} is a kernel that is not APEX's: choose another --name")

    plain = get_kernel_dict()
    overrides = {
        "argv": [*launcher, *plain["argv"]],
        "display_name": display_name,
        "metadata": {**plain.get("metadata", {}), "apex": {"format_version": 1}},
    }
    with TemporaryDirectory() as scratch:
        source = write_kernel_spec(Path(scratch, name), overrides)
        return str(manager.install_kernel_spec(source, name, user=not prefix, prefix=prefix))


def is_ours(folder: Path) -> bool:
    try:
        return "apex" in json.loads((folder / "kernel.json").read_bytes())["metadata"]
    except (OSError, ValueError, KeyError, TypeError):
        return False


if __name__ == "__main__":
    try:
        print(register(**json.loads(sys.argv[1])))
    except OSError as error:
        sys.exit(f"cannot register the kernel: {error}")

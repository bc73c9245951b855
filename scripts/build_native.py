"""Compiles the shim and the simulator. setup.py and the sanitizer tests both build through here.

python scripts/build_native.py OUTPUT [--only shim|sim] [--sanitize address,undefined]
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent
NATIVE = SCRIPTS.parent / "native"
C_FLAGS = ["-std=gnu11", "-D_GNU_SOURCE", "-O2", "-g1", "-Wall", "-Wextra", "-fPIC", "-pthread"]


def header_folder(header: str) -> Path:
    """Finds a header that NVIDIA's wheels installed."""
    for entry in sys.path:
        folder = Path(entry, "nvidia", "cu13", "include")
        if (folder / header).is_file():
            return folder
    raise SystemExit(f"{header} was not found: install the build requirements in pyproject.toml")


def include_flags() -> list[str]:
    folders = dict.fromkeys(header_folder(header) for header in ("cuda.h", "nvml.h"))
    return [f"-I{NATIVE / 'shared'}", *(f"-isystem{folder}" for folder in folders)]


def compiler() -> list[str]:
    return shlex.split(os.environ.get("CC", "cc"))


def processor_flags() -> list[str]:
    target = subprocess.check_output([*compiler(), "-dumpmachine"], text=True)
    # One file without landing pads would cost the whole library its branch protection.
    return ["-mbranch-protection=standard"] if target.startswith("aarch64") else []


def link_library(output: Path, sources: Sequence[Path], flags: Sequence[str]) -> None:
    output.parent.mkdir(parents=True, exist_ok=True)
    # Renamed into place, because running programs may have the old file mapped.
    partial = output.with_name(f"{output.name}.{os.getpid()}")
    command = [*compiler(), *C_FLAGS, *include_flags(), "-fvisibility=hidden", "-shared"]
    command += [
        *processor_flags(),
        f"-Wl,-soname,{output.name}",
        "-Wl,-z,nodelete,-z,now,-z,noexecstack",
    ]
    subprocess.run([*command, *map(str, sources), *flags, "-ldl", "-o", partial], check=True)
    partial.replace(output)


def generate_entries(folder: Path) -> None:
    """Writes the shim's stubs, function table and linker map into `folder`."""
    header = header_folder("cuda.h") / "cuda.h"
    subprocess.run([sys.executable, SCRIPTS / "generate_entries.py", header, folder], check=True)


def build_shim(output: Path, flags: Sequence[str]) -> None:
    source = NATIVE / "intercept"
    with tempfile.TemporaryDirectory() as generated:
        generate_entries(Path(generated))
        names = ("folder", "grid_id", "hazards", "letters", "pool_policy", "vocabulary")
        shared = [NATIVE / "shared" / f"{name}.c" for name in names]
        sources = [*sorted(source.rglob("*.[cS]")), *shared]
        own = [f"-I{source}", f"-I{generated}", f"-Wl,--version-script={generated}/exports.map"]
        # Whole-program inlining keeps the launch path short across files.
        # Vector loads of arguments that were just stored word by word would stall it.
        fastest = ["-flto=auto", "-fno-tree-vectorize"]
        link_library(output / "libapex.so", sources, [*own, *(flags or fastest)])


def build_simulator(output: Path, flags: Sequence[str]) -> None:
    source = NATIVE / "sim"
    for folder, name in (("cuda", "libcuda.so.1"), ("nvml", "libnvidia-ml.so.1")):
        sources = [*sorted((source / folder).rglob("*.c")), *sorted(source.glob("*.c"))]
        # Like the real driver, it calls its own functions directly, past any preload.
        own = [f"-I{source}", "-Wl,-Bsymbolic", "-lm"]
        link_library(output / "sim" / name, sources, [*own, *flags])


BUILDERS = {"shim": build_shim, "sim": build_simulator}


def build(output: Path, parts: Sequence[str] = tuple(BUILDERS), sanitize: str = "") -> None:
    flags = [f"-fsanitize={sanitize}", "-fno-sanitize-recover=all", "-g"] if sanitize else []
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda part: BUILDERS[part](output, flags), parts))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--only", choices=BUILDERS)
    parser.add_argument("--sanitize", default="")
    options = parser.parse_args()
    build(options.output, [options.only] if options.only else list(BUILDERS), options.sanitize)

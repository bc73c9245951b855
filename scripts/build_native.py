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
from struct import unpack_from

SCRIPTS = Path(__file__).resolve().parent
NATIVE = SCRIPTS.parent / "native"
C_FLAGS = ["-std=gnu11", "-D_GNU_SOURCE", "-O2", "-g1", "-Wall", "-Wextra", "-fPIC", "-pthread"]
SHIM_NAME = "libapex.so"
# A sanitizer calls dlsym, pthread_getattr_np and madvise while it or a thread starts. What those
# reach cannot be instrumented, nor call the functions that the sanitizer intercepts.
EARLY_SOURCES = ["loader/dlsym.c", "loader/libc.c", "loader/object.c"]
EARLY_SOURCES += ["features/host/patches.c", "features/host/pin.c"]
SHT_DYNSYM, STB_WEAK = 11, 2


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


def target_processor() -> str:
    return subprocess.check_output([*compiler(), "-dumpmachine"], text=True).partition("-")[0]


def compile_command() -> list[str]:
    return [*compiler(), *C_FLAGS, *include_flags(), "-fvisibility=hidden"]


def weaken_imports(library: Path) -> None:
    """musl's loader refuses to start a program if a preload needs a function that it lacks."""
    data = bytearray(library.read_bytes())
    (start,), (size, count) = unpack_from("<Q", data, 0x28), unpack_from("<HH", data, 0x3A)
    for section in range(start, start + size * count, size):
        kind, first, length, step = unpack_from("<4xI16xQQ16xQ", data, section)
        for symbol in range(first + step, first + length, step) if kind == SHT_DYNSYM else ():
            info, defined_in = unpack_from("<4xBxH", data, symbol)
            if not defined_in:
                data[symbol + 4] = STB_WEAK << 4 | info & 0xF
    library.write_bytes(data)


def link_library(output: Path, sources: Sequence[Path], flags: Sequence[str]) -> None:
    output.parent.mkdir(parents=True, exist_ok=True)
    command = [*compile_command(), "-shared", f"-Wl,-soname,{output.name}"]
    command += ["-Wl,-z,nodelete,-z,now,-z,noexecstack", *map(str, sources), *flags, "-ldl"]
    # Renamed into place, because running programs may have the old file mapped.
    partial = output.with_name(f"{output.name}.{os.getpid()}")
    subprocess.run([*command, "-o", partial], check=True)
    if output.name == SHIM_NAME:
        weaken_imports(partial)
    partial.replace(output)


def generate_entries(folder: Path) -> None:
    """Writes the shim's stubs, function table and linker map into `folder`."""
    header = header_folder("cuda.h") / "cuda.h"
    subprocess.run([sys.executable, SCRIPTS / "generate_entries.py", header, folder], check=True)


def build_shim(output: Path, flags: Sequence[str]) -> None:
    source = NATIVE / "intercept"
    with tempfile.TemporaryDirectory() as generated:
        generate_entries(Path(generated))
        names = ("folder", "grid_id", "hazards", "messages", "pool_policy", "vocabulary")
        shared = [NATIVE / "shared" / f"{name}.c" for name in names]
        sources = [*sorted(source.rglob("*.[cS]")), *shared]
        # Any other model of thread-local storage would call the loader on the launch path.
        own = [f"-I{source}", f"-I{generated}", "-ftls-model=initial-exec"]
        # On Arm the canary is in glibc's loader, which the shim must not need by name.
        own += ["-fno-stack-protector"] if target_processor() == "aarch64" else []
        for early in [source / name for name in EARLY_SOURCES] if flags else []:
            plain = Path(generated, f"{early.stem}.o")
            subprocess.run([*compile_command(), *own, "-c", early, "-o", plain], check=True)
            sources[sources.index(early)] = plain
        own += [f"-Wl,--version-script={generated}/exports.map"]
        # Whole-program inlining keeps the launch path short across files.
        # Vector loads of arguments that were just stored word by word would stall it.
        fastest = ["-flto=auto", "-fno-tree-vectorize"]
        # Once imports are weak, the loader would not report a function that is missing.
        shipped = [*fastest, "-Wl,-z,defs"]
        link_library(output / SHIM_NAME, sources, [*own, *(flags or shipped)])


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

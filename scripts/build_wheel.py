"""Builds a manylinux wheel on any newer Linux, and has auditwheel check it.

python scripts/build_wheel.py OUTPUT_FOLDER

The compiler is the usual one, so the shim's code is what a source build gets. Only the C library
is swapped, for the headers and link stubs of an old glibc that the ziglang package provides.
"""

import os
import platform
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from build_native import SCRIPTS, compiler

GLIBC_MINOR = 28
ZIG_TARGET = ["-target", f"{platform.machine()}-linux-gnu.2.{GLIBC_MINOR}"]
WHEEL_PLATFORM = f"manylinux_2_{GLIBC_MINOR}_{platform.machine()}"


def zig(folder: Path, *arguments: str) -> str:
    caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(folder / "cache"))
    command = [sys.executable, "-m", "ziglang", *arguments]
    return subprocess.check_output(command, cwd=folder, env=os.environ | caches, text=True)


def old_glibc_flags(folder: Path) -> list[str]:
    """Lays out the old C library in `folder`, and returns the flags that compile against it."""
    # Zig generates the stubs when it first links something.
    (folder / "empty.c").touch()
    zig(folder, "cc", *ZIG_TARGET, "-O2", "-s", "-shared", "empty.c", "-o", "empty.so")
    made = {path.name.partition(".")[0]: path for path in folder.glob("cache/o/*/lib*")}
    for name in ("libdl", "libm", "libpthread"):
        (folder / f"{name}.so").symlink_to(made[name])
    parts = " ".join(f'"{made[name]}"' for name in ("libc", "libc_nonshared"))
    (folder / "libc.so").write_text(f'GROUP ( {parts} AS_NEEDED ( "{made["libld"]}" ) )\n')
    headers = zig(folder, "libc", *ZIG_TARGET, "-includes").splitlines()
    includes = [f"-isystem{folder / each}" for each in headers if "/libc/" in each]
    return [f"-D__GLIBC_MINOR__={GLIBC_MINOR}", *includes, f"-L{folder}"]


def build_wheel(output: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = shlex.join([*compiler(), *old_glibc_flags(folder)])
        env = os.environ | {
            "CC": command,
            # Python's own link flags may name this machine's folders.
            "LDSHARED": f"{command} -shared",
            # auditwheel runs patchelf.
            "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
        }
        # By way of the sdist, so that nothing left from an earlier build gets in.
        build = ["build", "--quiet", "--no-isolation", "--outdir", name, str(SCRIPTS.parent)]
        subprocess.run([sys.executable, "-m", *build], cwd=folder, env=env, check=True)
        (wheel,) = folder.glob("*.whl")
        check = ["auditwheel", "repair", "--only-plat", "--plat", WHEEL_PLATFORM, "--wheel-dir"]
        subprocess.run([sys.executable, "-m", *check, output, wheel], env=env, check=True)


if __name__ == "__main__":
    build_wheel(Path(sys.argv[1]))

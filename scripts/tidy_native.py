"""Runs clang-tidy on the shim and the simulator, with the flags that build them.

python scripts/tidy_native.py [FILE...]
"""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from build_native import C_FLAGS, NATIVE, generate_entries, include_flags

CLANG_TIDY = Path(sys.executable).with_name("clang-tidy")


def is_clean(source: Path, generated: str) -> bool:
    part = NATIVE / source.resolve().relative_to(NATIVE).parts[0]
    flags = [*C_FLAGS, *include_flags(), f"-I{part}", f"-I{generated}"]
    command = [str(CLANG_TIDY), "--quiet", str(source), "--", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        print(done.stdout or done.stderr, end="", flush=True)
    return done.returncode == 0


def main() -> int:
    sources = [Path(name) for name in sys.argv[1:]] or sorted(NATIVE.rglob("*.c"))
    with tempfile.TemporaryDirectory() as generated, ThreadPoolExecutor(os.cpu_count()) as pool:
        generate_entries(Path(generated))
        results = list(pool.map(lambda source: is_clean(source, generated), sources))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

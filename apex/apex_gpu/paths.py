"""Where the package keeps its compiled libraries."""

from pathlib import Path

NATIVE = Path(__file__).resolve().parent / "native"
SHIM = NATIVE / "libapex.so"
SIMULATOR = NATIVE / "sim"

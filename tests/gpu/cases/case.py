"""What every case shares. Run one with `python FILE FUNCTION`."""

import hashlib
import sys

# The first use of each shape runs inline, so only the repeats are deferred.
REPEATS = 4


def show_bytes(name, data):
    print(name, hashlib.sha256(data).hexdigest()[:16], flush=True)


def note(name, value):
    print(f"# {name}={value}", flush=True)


def run_named_function():
    getattr(sys.modules["__main__"], sys.argv[1])(*sys.argv[2:])

"""Each fuzzer has a short run, which is always the same. FUZZ_SECONDS makes it long and random."""

import os

FUZZ_SECONDS = int(os.environ.get("FUZZ_SECONDS", 0))

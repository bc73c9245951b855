"""Each fuzzer has a short run, which is always the same. FUZZ_SECONDS makes it long and random."""

import functools
import os
import time

from hypothesis import HealthCheck, Phase, given, settings

FUZZ_SECONDS = int(os.environ.get("FUZZ_SECONDS", 0))
ROUND_EXAMPLES = 200


def fuzzed(examples, **strategies):
    """`given`, for that many examples or for FUZZ_SECONDS."""
    configure = settings(
        max_examples=ROUND_EXAMPLES if FUZZ_SECONDS else examples,
        derandomize=not FUZZ_SECONDS,
        database=None,
        deadline=None,
        # Shrinking these examples takes many minutes.
        phases=[Phase.generate],
        print_blob=True,
        suppress_health_check=list(HealthCheck),
    )

    def decorate(test):
        one_round = configure(given(**strategies)(test))

        @functools.wraps(one_round, updated=())
        def rounds(**fixtures):
            deadline = time.monotonic() + FUZZ_SECONDS
            one_round(**fixtures)
            while time.monotonic() < deadline:
                one_round(**fixtures)

        return rounds

    return decorate

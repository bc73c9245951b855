"""The analyzer's child: says that it is ready, then answers one pickled batch on stdout."""

import os
import pickle
import signal
import sys
from pathlib import Path

from apex_gpu.services.scheduler.access.batch import answer
from apex_gpu.services.scheduler.access.cache import Cache

NICENESS = 10


def main() -> None:
    os.nice(NICENESS)
    # An exception, so that nvdisasm is stopped and temporary files are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # The control plane has it blocked, and a child inherits that.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
    print(flush=True)
    requests = pickle.load(sys.stdin.buffer)
    pickle.dump(answer(requests, Cache(Path(sys.argv[1]))), sys.stdout.buffer)

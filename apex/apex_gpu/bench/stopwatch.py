"""Runs a command, and writes what it cost to a file: `stopwatch.py FILE CMD...`.

A child's peak memory starts from its parent's, so the parent is this bare interpreter.
"""

import os
import signal
import sys
import time

if __name__ == "__main__":
    start = time.monotonic()
    pid = os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ)
    signal.signal(signal.SIGTERM, lambda *_: os.kill(pid, signal.SIGTERM))
    _, status, usage = os.wait4(pid, 0)
    cost = time.monotonic() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024
    with open(sys.argv[1], "w", encoding="ascii") as file:
        print(*cost, file=file)
    sys.exit(status != 0)

"""CPU time and memory of a process and its descendants."""

from contextlib import suppress
from pathlib import Path

import psutil


class ProcessTree:
    """The processes alive when it is made. Those that end later count as nothing."""

    def __init__(self, pid: int) -> None:
        self.processes: list[psutil.Process] = []
        with suppress(psutil.Error):
            root = psutil.Process(pid)
            self.processes = [root, *root.children(recursive=True)]

    def cpu_seconds(self) -> float:
        total = 0.0
        for process in self.processes:
            with suppress(psutil.Error):
                times = process.cpu_times()
                total += times.user + times.system + times.children_user + times.children_system
        return total

    def memory_bytes(self, *fields: str) -> int:
        """Sums fields of /proc/PID/status, such as VmRSS, VmHWM and RssAnon."""
        total = 0
        for process in self.processes:
            with suppress(OSError):
                for line in Path(f"/proc/{process.pid}/status").read_bytes().splitlines():
                    name, _, value = line.partition(b":")
                    if name.decode() in fields:
                        total += int(value.split()[0]) * 1024
        return total

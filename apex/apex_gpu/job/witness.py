"""Tells a signal sent to `apex run` alone from one that the job has had as well.

The kernel does not say whether a signal was aimed at a process or at its whole group. So an idle
shell stands beside the job, in its group and with its arguments: what kills the shell was sent to
the job too, be it by `kill -- -PGID`, Slurm, systemd or `pkill -f`.
"""

import os
import signal
import time
from collections.abc import Sequence
from contextlib import suppress

# Long enough for a scheduler that signals a job's processes one by one.
SENDER_SECONDS = 0.02
MEMORY_SECONDS = 0.5
# It must leave no core file.
SCRIPT = "trap '' QUIT ABRT XCPU; read line"


class Witness:
    def __init__(self, command: Sequence[str]) -> None:
        self._arguments = ["sh", "-c", SCRIPT, "signal-witness", *command]
        self._start()

    def _start(self) -> None:
        self.pid: int | None = None
        self._last_death, self._remembered_until = 0, 0.0
        reader, self._lifeline = os.pipe()
        actions = [(os.POSIX_SPAWN_DUP2, reader, 0)]
        with suppress(OSError):
            self.pid = os.posix_spawn(
                "/bin/sh",
                self._arguments,
                {},
                file_actions=actions,
                # Stopped before its exec, it would hold this process up for good.
                setsigmask=(signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU),
                setsigdef=(signal.SIGHUP, signal.SIGINT),
            )
        os.close(reader)

    def dismiss(self) -> int | None:
        """Ends the shell. Returns the signal that it died of, if one came first."""
        os.close(self._lifeline)
        if self.pid is None:
            return None
        os.kill(self.pid, signal.SIGCONT)
        return os.WTERMSIG(os.waitpid(self.pid, 0)[1])

    def also_received(self, number: int) -> bool:
        came_first = self._last_death == number and time.monotonic() < self._remembered_until
        time.sleep(SENDER_SECONDS)
        came_now = self.dismiss() == number
        self._start()
        return came_first or came_now

    def replace(self, status: int) -> None:
        """For when the shell was found dead: the same signal may be on its way here."""
        os.close(self._lifeline)
        self._start()
        self._last_death = os.WTERMSIG(status)
        self._remembered_until = time.monotonic() + MEMORY_SECONDS

"""Tells a signal sent to `apex run` alone from one that the job has had as well.

The kernel does not say whether a signal was aimed at a process or at its whole group. So an idle
shell stands beside the job, in its group and with its arguments: what ends the shell was sent to
the job too, be it by `kill -- -PGID`, Slurm, systemd or `pkill -f`.
"""

import os
import signal
import time
from collections.abc import Sequence, Set
from contextlib import suppress

# Long enough for a scheduler that signals a job's processes one by one.
SENDER_SECONDS = 0.02
MEMORY_SECONDS = 0.5
# Left to themselves, these would leave a core file, or not end the shell.
TRAPPED = "QUIT ILL TRAP ABRT BUS FPE SEGV XCPU XFSZ SYS URG WINCH"
SCRIPT = 'for n in {}; do trap "exit $n" $n; done; read line; exit 0'.format(
    " ".join(str(int(signal.Signals[f"SIG{name}"])) for name in TRAPPED.split())
)


class SignalProbe:
    def __init__(self, command: Sequence[str], signals: Set[int]) -> None:
        self._signals = signals
        self._arguments = ["sh", "-c", SCRIPT, "signal-probe", *command]
        self._start()

    def _start(self) -> None:
        self.pid: int | None = None
        self._last_signal, self._remembered_until = 0, 0.0
        # An error that ended the supervisor would end the job.
        with suppress(OSError):
            self.pid, self._stdin = self._spawn()

    def _spawn(self) -> tuple[int, int]:
        """Returns its pid, and the descriptor whose closing ends it."""
        reader, writer = os.pipe()
        try:
            pid = os.posix_spawn(
                "/bin/sh",
                self._arguments,
                {},
                file_actions=[(os.POSIX_SPAWN_DUP2, reader, 0), (os.POSIX_SPAWN_CLOSE, 2)],
                # Stopped before its exec, it would hold this process up for good.
                setsigmask=(signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU),
                setsigdef=self._signals,
            )
        except OSError:
            os.close(writer)
            raise
        finally:
            os.close(reader)
        return pid, writer

    def stop(self) -> int | None:
        """Ends the shell. Returns the signal that ended it, if one came first."""
        if self.pid is None:
            return None
        os.close(self._stdin)
        os.kill(self.pid, signal.SIGCONT)
        return _ending_signal(os.waitpid(self.pid, 0)[1])

    def check_and_restart(self, number: int) -> bool:
        came_first = self._last_signal == number and time.monotonic() < self._remembered_until
        time.sleep(SENDER_SECONDS)
        came_now = self.stop() == number
        self._start()
        return came_first or came_now

    def replace(self, status: int) -> None:
        """For when the shell was found dead: the same signal may be on its way here."""
        os.close(self._stdin)
        self._start()
        self._last_signal = _ending_signal(status)
        self._remembered_until = time.monotonic() + MEMORY_SECONDS


def _ending_signal(status: int) -> int:
    return abs(os.waitstatus_to_exitcode(status))

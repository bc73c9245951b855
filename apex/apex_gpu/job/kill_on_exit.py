"""Has the kernel kill a child when this process ends, however it ends.

When one end of a pipe closes, the kernel signals the owner of the other, and F_SETSIG makes that
signal SIGKILL. Unlike PR_SET_PDEATHSIG, this leaves nothing that the child can read or clear, and
it outlasts the child's changing its user.
"""

import fcntl
import os
import signal


class KillOnExit:
    """Make it before the fork. Any other fork that does not exec must close its copy."""

    def __init__(self) -> None:
        self._ends = os.pipe()

    def apply_to_this_child(self) -> None:
        # Both ends, as either may close first.
        for end in self._ends:
            fcntl.fcntl(end, fcntl.F_SETOWN, os.getpid())
            fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)

    def close(self) -> None:
        """Closing the last copy kills the child, if it still runs."""
        for end in self._ends:
            os.close(end)

"""Why a call is not replayed."""

import inspect
import signal
import traceback


class Refused(Exception):
    """Something cannot be replayed. `place` is the file and line of the cause, if known."""

    def __init__(self, reason: str, place: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.place = place


class Mismatch(Refused):
    """Eager does something else than the graph."""


class NoRoom(Refused):
    def __init__(self) -> None:
        super().__init__("its graph needs more memory than graphs may use")


class Watch:
    """Follows one eager call."""

    def start(self) -> None:
        pass

    def stop(self) -> None:
        """Also if the call has raised."""

    def finish(self, reachable: list[object]) -> None:
        """Given what the call returned, and its arguments."""


class RunEagerly(Exception):
    """Leaves Dynamo's code before it has had any effect, so that the original can run."""

    def __init__(self, watch: Watch | None = None) -> None:
        self.watch = watch


def describe(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


def as_refusal(error: Exception) -> Refused:
    return error if isinstance(error, Refused) else Refused(describe(error))


def raise_if_from_signal(error: BaseException | None) -> None:
    """A signal handler that interrupts the agent raises for the program, not for the agent."""
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    codes = {
        getattr(each if inspect.isroutine(each) else getattr(each, "func", each), "__code__", None)
        for each in handlers
    }
    while error:
        if any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__)):
            raise error from None
        error = error.__context__

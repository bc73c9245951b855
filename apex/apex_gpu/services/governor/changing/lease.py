"""The sole right to change some GPUs, under a watchdog."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from apex_gpu.services.governor.card import Card
from apex_gpu.services.governor.changing.journal import Journal, Lock
from apex_gpu.services.governor.changing.watchdog import Watchdog
from apex_gpu.services.governor.errors import Failure
from apex_gpu.services.governor.knobs import Knob


class Lease:
    def __init__(
        self, folder: Path, simulated: bool, timeout: float, cards: Sequence[Card]
    ) -> None:
        """Raises Taken or Failure. `timeout` is how long the watchdog waits for a sign of life."""
        self._journals = [Journal(folder, card.uuid) for card in cards]
        try:
            with ExitStack() as held:
                locks = {
                    card.uuid: held.enter_context(closing(Lock(folder, card.uuid))).descriptor
                    for card in cards
                }
                self._restore()
                self._watchdog = Watchdog(folder, simulated, timeout, locks)
                held.callback(self._watchdog.stop)
                self._held = held.pop_all()
        except OSError as error:
            raise Failure(f"cannot guard the settings: {error}") from error

    def move(self, knob: Knob, level: int) -> None:
        if level == 0:
            self._restore()
            return
        self._watchdog.wait_until_ready()
        for journal in self._journals:
            journal.change(knob, level)

    def keep_alive(self) -> None:
        self._watchdog.feed()

    def release(self) -> None:
        with self._held:
            self._restore()

    def _restore(self) -> None:
        failures = []
        for journal in self._journals:
            try:
                journal.restore()
            except Failure as failure:
                failures.append(failure)
        if failures:
            raise failures[0]

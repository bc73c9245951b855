"""Governs one job's GPUs, which all move together."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import pynvml

from apex_gpu.errors import say
from apex_gpu.model.snapshot import Governing, Gpu, Process
from apex_gpu.services.governor.card import Card, driver_shows_clock_locks
from apex_gpu.services.governor.controller import Controller
from apex_gpu.services.governor.errors import Failure, Taken, Unsupported
from apex_gpu.services.governor.knobs import CLOCK, POWER, Knob, clock_knob, power_knob
from apex_gpu.services.governor.options import GovernorOptions
from apex_gpu.services.governor.progress import Hold, Progress, Workload
from apex_gpu.services.governor.tenancy import has_other_processes
from apex_gpu.support.text import duration, figure

if TYPE_CHECKING:
    # A dry run never imports it.
    from apex_gpu.services.governor.changing.lease import Lease

Claim = Callable[[Sequence[Card]], "Lease"]
OVERHEATING = {"hw_slowdown", "sw_thermal_slowdown", "hw_thermal_slowdown"}
COOLING_WINDOWS = 6
MIG_MODE = "the GPU is in MIG mode, whose instances share its clocks"


class GovernedJob:
    def __init__(self, options: GovernorOptions, claim: Claim | None) -> None:
        """With no `claim` it is a dry run."""
        self._options, self._claim = options, claim
        self._progress = Progress(options.budget, options.window_seconds)
        self._controller = Controller(1, options.budget, options.window_seconds)
        self._lease: Lease | None = None
        self._knob: Knob | None = None
        self._workload: Workload | None = None
        self._gpus: list[Gpu] = []
        self._process_ids: list[str] = []
        self._highest_mhz: dict[str, float] = {}
        self._may_use_clock = options.knob != POWER
        self._level = self._changes = 0
        self._cool_at, self._last_step = 0.0, time.monotonic()
        self._held: Counter[str] = Counter()
        self._reason: str | None = None
        self._obstacle: str | None = None  # what a dry run would have stopped at
        self._is_over = self._has_ended = False

    def status(self) -> Governing:
        controller, knob = self._controller, self._knob
        state = "governing" if controller.has_baseline else "measuring"
        return Governing(
            gpus=[gpu.uuid for gpu in self._gpus],
            process_ids=self._process_ids,
            simulated=any(gpu.simulated for gpu in self._gpus),
            dry_run=self._claim is None,
            max_slowdown=self._options.budget,
            state="ended" if self._has_ended else "holding" if self._reason else state,
            reason=self._reason,
            knob=knob.kind if knob else None,
            settings=knob.shown(self._level) if knob and self._level else {},
            slowdown=controller.slowdown,
            saving=controller.saving,
            measured_seconds=controller.measured_seconds,
            changes=self._changes,
            restarts=controller.restarts,
            held_seconds={reason: float(seconds) for reason, seconds in self._held.items()},
        )

    def step(self, members: Sequence[Process], gpus: Sequence[Gpu]) -> None:
        """Takes the job's live processes, and the GPUs on which they have run kernels."""
        now = time.monotonic()
        elapsed, self._last_step = now - self._last_step, now
        self._process_ids = [each.identity.id for each in members]
        try:
            if not self._is_over:
                # After that long the watchdog may have restored the GPUs.
                if elapsed > self._options.timeout / 2:
                    self._pause()
                self._govern_or_hold(members, gpus)
        except Failure as failure:
            self._reason = str(failure)
            say(f"the job runs on ungoverned: {failure}")
            self._stop()
        if self._reason:
            self._held.update({self._reason: elapsed})

    def end(self) -> None:
        self._has_ended, self._reason = True, self._reason if self._is_over else None
        self._stop()

    def _stop(self) -> None:
        self._is_over = True
        try:
            self._release()
        except Failure as failure:
            if str(failure) != self._reason:
                say(str(failure))

    def _release(self) -> None:
        lease, self._lease = self._lease, None
        if lease:
            self._level = 0
            lease.release()

    def _govern_or_hold(self, members: Sequence[Process], gpus: Sequence[Gpu]) -> None:
        if self._lease:
            self._lease.keep_alive()
        try:
            self._govern(members, gpus)
        except (Hold, pynvml.NVMLError) as cause:
            self._reason = str(cause) if isinstance(cause, Hold) else f"NVML failed ({cause})"
            self._pause()

    def _pause(self) -> None:
        self._controller.pause(self._progress.now)
        self._move(0)

    def _govern(self, members: Sequence[Process], gpus: Sequence[Gpu]) -> None:
        self._follow(gpus)
        cards = [Card(gpu.uuid) for gpu in gpus]
        self._obstacle = _obstacle(members, cards)
        if self._obstacle and self._claim:
            raise Hold(self._obstacle)
        self._take(cards)
        self._check_heat()
        workload, sample = self._progress.read([each for each in members if each.state.gpus], gpus)
        if self._knob is None or not self._is_as_left(self._knob, cards):
            self._choose_knob(cards)
        if self._workload is None or not self._workload.resembles(workload):
            self._workload = workload
            self._controller.restart(sample.time)
        self._controller.observe(sample)
        is_noisy = self._controller.is_too_noisy
        self._reason = "the steps vary too much to measure a slow-down" if is_noisy else None
        self._move(self._controller.level)

    def _follow(self, gpus: Sequence[Gpu]) -> None:
        if [gpu.uuid for gpu in gpus] != [gpu.uuid for gpu in self._gpus]:
            self._release()
            self._knob = None
        self._gpus = list(gpus)
        if not gpus:
            raise Hold("NVML does not list the job's GPUs")
        if any(gpu.mig_parent for gpu in gpus):
            raise Hold(MIG_MODE)
        for gpu in gpus:
            mhz = (gpu.sm_clock_hertz or 0) / 1e6
            self._highest_mhz[gpu.uuid] = max(mhz, self._highest_mhz.get(gpu.uuid, 0))

    def _take(self, cards: Sequence[Card]) -> None:
        if self._claim and not self._lease:
            try:
                self._lease = self._claim(cards)
            except Taken:
                raise Hold("another governor has the GPU") from None

    def _check_heat(self) -> None:
        now = time.monotonic()
        if any(gpu.throttle_reasons is None for gpu in self._gpus):
            raise Hold("NVML does not say whether the GPU is throttled")
        if any(OVERHEATING.intersection(gpu.throttle_reasons or ()) for gpu in self._gpus):
            self._cool_at = now + COOLING_WINDOWS * self._options.window_seconds
        if now < self._cool_at:
            raise Hold("the GPU is throttling itself, as when it is too hot")

    def _is_as_left(self, knob: Knob, cards: Sequence[Card]) -> bool:
        return knob.kind != POWER or all(
            card.has_limit(knob.settings[card.uuid][self._level]) for card in cards
        )

    def _choose_knob(self, cards: Sequence[Card]) -> None:
        self._move(0)
        self._knob = None
        # Unless the user says that there is none, a lock that cannot be seen could be removed.
        is_safe = self._may_use_clock and (
            self._options.knob == CLOCK or driver_shows_clock_locks()
        )
        knob = clock_knob(cards, self._highest_mhz) if is_safe else None
        knob = knob or power_knob(cards)
        if knob.levels == 1:
            raise Hold("the GPU offers no lower setting")
        self._knob = knob
        self._controller.restart(self._progress.now, knob.levels)

    def _move(self, level: int) -> None:
        if level == self._level or not self._knob:
            return
        if self._lease is None:
            self._end_dry_run(self._knob, level)
            return
        self._level = level
        try:
            self._lease.move(self._knob, level)
            self._changes += 1
        except Unsupported:
            if self._knob.kind != CLOCK:
                raise Failure("the GPU does not support a lower power limit") from None
            self._move(0)
            self._may_use_clock, self._knob = False, None

    def _end_dry_run(self, knob: Knob, level: int) -> None:
        """What would follow depends on how the job responds, which a dry run cannot see."""
        seconds, joules = self._controller.baseline_step
        self._level, self._is_over, self._reason = level, True, self._obstacle or "it is a dry run"
        plan = f"would now try {self.status().setting_text}"
        say(
            f"dry run: a step takes {duration(seconds)} and {figure(joules)} J; the governor {plan}"
            + (f", if it were not that {self._obstacle}" if self._obstacle else "")
        )


def _obstacle(members: Sequence[Process], cards: Sequence[Card]) -> str | None:
    if any(each.state.switched_off for each in members):
        return "APEX is switched off in this job"
    if any(card.has_mig() for card in cards):
        return MIG_MODE
    listed = [card.pids() for card in cards]
    if not all(listed):
        return "NVML lists no process on the GPU, so it may be shared"
    working = [each.identity for each in members if each.state.gpus]
    if has_other_processes(set().union(*listed), [each.identity for each in members], working):
        return "the GPU has processes that are not this job's"
    return None

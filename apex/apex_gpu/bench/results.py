"""What the benchmarks measured, and the figures derived from it."""

from dataclasses import asdict, dataclass, field
from statistics import fmean, geometric_mean, median
from typing import Any

from apex_gpu.bench.catalog import LAUNCH_BOUND
from apex_gpu.bench.contenders import BASELINE, GRAPHS, NOISE


@dataclass
class Measurement:
    """One contender on one program. None stands for a figure that was not measured."""

    error: str | None = None
    step_seconds: list[float] = field(default_factory=list)  # one for each round
    first_digest: str | None = None  # the first step's output
    digest: str | None = None  # each turn's last output, then weights, buffers and generators
    finite: bool = True
    outputs_change: bool | None = None  # at every one of a fixed number of steps
    checked_seconds: float | None = None  # of those steps
    steps: int | None = None  # warm-up included
    joules_per_step: float | None = None
    cpu_seconds_per_step: float | None = None
    peak_host_bytes: int | None = None  # resident, summed over processes
    private_host_bytes: int | None = None  # the part of that, at the end, not backed by files
    start_seconds: float | None = None  # until the model is built, while others start too
    first_step_seconds: float | None = None  # compiling or capturing included
    warm_up_seconds: float | None = None  # lost against its own steady speed, first step included
    settled: bool | None = None  # whether its step time stopped changing before the timed rounds
    launches_per_step: float | None = None
    share_deferred: float | None = None  # during the timed rounds
    share_replayed: float | None = None  # of the kernels, likewise; only with `graphs`
    features: dict[str, str] | None = None  # each one's state after the last round
    counters: dict[str, int] | None = None  # the shim's, over the timed rounds
    report: dict[str, Any] | None = None  # of `apex run`

    @property
    def median(self) -> float:
        return median(self.step_seconds)

    @property
    def spread(self) -> float:
        """Half the range of the rounds, as a share of the median."""
        return (max(self.step_seconds) - min(self.step_seconds)) / 2 / self.median


@dataclass
class ProgramResult:
    name: str
    group: str
    about: str
    skipped: str | None = None
    baseline: str = BASELINE  # what speeds and outputs are compared with
    framework: str | None = None
    steps_per_turn: int | None = None
    notes: list[str] = field(default_factory=list)
    contenders: dict[str, Measurement] = field(default_factory=dict)

    def finished(self, name: str) -> Measurement | None:
        found = self.contenders.get(name)
        return found if found and not found.error and found.step_seconds else None

    def hashed(self, name: str) -> Measurement | None:
        found = self.contenders.get(name)
        return found if found and not found.error and found.digest else None

    def speed_up(self, name: str, over: str = "") -> float | None:
        """The median of each round's ratio, which cancels the machine's slow drift."""
        plain, other = self.finished(over or self.baseline), self.finished(name)
        if not plain or not other:
            return None
        pairs = zip(plain.step_seconds, other.step_seconds, strict=True)
        return median(baseline / seconds for baseline, seconds in pairs)

    def energy_ratio(self, name: str) -> float | None:
        plain, other = self.finished(self.baseline), self.finished(name)
        if plain and other and plain.joules_per_step and other.joules_per_step:
            return other.joules_per_step / plain.joules_per_step
        return None

    def match(self, name: str) -> str | None:
        plain, other, again = (self.hashed(each) for each in (self.baseline, name, NOISE))
        if not plain or not other or name == self.baseline:
            return None
        if not plain.finite:
            return "not finite"
        if other.digest == plain.digest:
            return "same, but outputs repeat" if plain.outputs_change is False else "same"
        if other.first_digest != plain.first_digest:
            return (
                "unrepeatable" if again and again.first_digest != plain.first_digest else "DIFFERS"
            )
        return "first step same" if again and again.digest != plain.digest else "DIFFERS"

    def missed_replay(self, name: str) -> bool:
        """Matching bits say nothing about `graphs` then."""
        found = self.contenders.get(name)
        return bool(found and found.share_replayed == 0 and self.group == LAUNCH_BOUND)

    def has_failed(self, name: str) -> bool:
        found = self.contenders.get(name)
        is_wrong = self.match(name) == "DIFFERS"
        return bool(found and found.error) or is_wrong or self.missed_replay(name)

    def as_json(self) -> dict[str, Any]:
        document = asdict(self)
        for name, entry in document["contenders"].items():
            entry.update(match=self.match(name))
            if done := self.finished(name):
                entry.update(median_seconds=done.median, spread=done.spread)
                entry.update(speed_up=self.speed_up(name), energy_ratio=self.energy_ratio(name))
        return document


@dataclass(frozen=True)
class Mean:
    """Geometric means over the launch-bound programs, and how many each covers."""

    speed_up: float
    programs: int
    energy_ratio: float | None
    energy_programs: int


def launch_bound_means(results: list[ProgramResult]) -> dict[str, Mean]:
    programs = [each for each in results if each.group == LAUNCH_BOUND]
    means = {}
    for name in dict.fromkeys(name for each in programs for name in each.contenders):
        speed_ups = [ratio for each in programs if (ratio := each.speed_up(name))]
        energies = [ratio for each in programs if (ratio := each.energy_ratio(name))]
        if speed_ups and name != BASELINE:
            energy = geometric_mean(energies) if energies else None
            means[name] = Mean(geometric_mean(speed_ups), len(speed_ups), energy, len(energies))
    return means


@dataclass(frozen=True)
class Rivalry:
    """`graphs` against one other contender, over the launch-bound programs that both ran."""

    programs: int
    speed_up: float  # the geometric mean
    warm_up_seconds: tuple[float, float] | None  # the means of `graphs` and of the other


def graphs_rivalries(results: list[ProgramResult]) -> dict[str, Rivalry]:
    programs = [each for each in results if each.group == LAUNCH_BOUND and each.finished(GRAPHS)]
    rivalries = {}
    for name in dict.fromkeys(name for each in programs for name in each.contenders):
        ratios = [ratio for each in programs if (ratio := each.speed_up(GRAPHS, over=name))]
        pairs = [
            (each.contenders[GRAPHS].warm_up_seconds or 0.0, other.warm_up_seconds)
            for each in programs
            if (other := each.finished(name)) and other.warm_up_seconds is not None
        ]
        if ratios and name != GRAPHS:
            ours, theirs = ([pair[side] for pair in pairs] for side in (0, 1))
            warm_ups = (fmean(ours), fmean(theirs)) if pairs else None
            rivalries[name] = Rivalry(len(ratios), geometric_mean(ratios), warm_ups)
    return rivalries

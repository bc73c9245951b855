"""What every renderer draws from: all that is known at one moment, as plain values.

Names and details are the user's text, unescaped: pass them through `text.printable`.
"""

from dataclasses import dataclass, field

from apex_gpu.ring.state import Identity, State
from apex_gpu.support.intervals import Interval
from apex_gpu.support.text import counted

IDLE_SECONDS, IDLE_STEPS = 30.0, 3
# nvmlClocksEventReason* in nvml.h. Idling and clocks that the user chose are not throttling.
THROTTLE_REASONS = {
    0x04: "sw_power_cap",
    0x08: "hw_slowdown",
    0x10: "sync_boost",
    0x20: "sw_thermal_slowdown",
    0x40: "hw_thermal_slowdown",
    0x80: "hw_power_brake_slowdown",
    0x200: "board_limit",
    0x400: "reliability",
}


@dataclass(frozen=True)
class Gpu:
    """A reading that NVML did not give is None, and `unavailable` has the reason."""

    uuid: str
    index: int  # NVML's and nvidia-smi's, which need not be CUDA's
    simulated: bool
    unavailable: dict[str, str]  # by field
    name: str | None = None
    power_watts: float | None = None
    power_limit_watts: float | None = None
    sm_clock_hertz: int | None = None
    memory_clock_hertz: int | None = None
    memory_used_bytes: int | None = None
    memory_total_bytes: int | None = None
    temperature_celsius: int | None = None
    utilization: float | None = None  # 0 to 1
    throttle_reasons: list[str] | None = None  # from THROTTLE_REASONS
    process_count: int | None = None  # with or without APEX
    energy_joules: float | None = None  # the whole device's, since the driver loaded
    mig_parent: str | None = None  # for a MIG instance: its GPU's UUID; `index` is that GPU's too
    mig_index: int | None = None

    @property
    def number(self) -> str:
        return str(self.index) if self.mig_index is None else f"{self.index}:{self.mig_index}"


@dataclass(frozen=True)
class Kernel:
    name: str  # short, and unique in its process
    symbol: str
    launches: int  # exact
    gpu_samples: int
    gpu_seconds: float | None  # an estimate: the samples' mean times the launches

    @property
    def mean_seconds(self) -> float | None:
        return None if self.gpu_seconds is None else self.gpu_seconds / self.launches


@dataclass(frozen=True)
class Steps:
    count: int  # may be revised while the pattern is new
    other_count: int  # of other patterns, such as evaluation
    launches: int  # in one step, graph replays included
    seconds: float  # the mean in steady state
    recent_seconds: list[float]  # oldest first
    last_unix_time: float
    replayed_share: float = 0.0  # of the latest steps' kernels, by `graphs`


@dataclass(frozen=True)
class TimeUse:
    """Where the time went in steady state. Shares are of `seconds`, from 0 to 1."""

    seconds: float
    launches: int  # graph replays included
    waits: int  # synchronisations, and copies to or from the host
    sync_share: float
    copy_share: float
    allocation_share: float
    idle_share: float  # pauses of over a millisecond between driver calls
    gpu_busy_share: float | None  # an estimate, from sampled launches
    gpu_compute_share: float | None  # the same without NCCL, whose kernels wait for other ranks


@dataclass(frozen=True)
class Verdict:
    kind: str  # "launch-bound", "GPU-bound", "sync-bound" or "waiting for input"
    evidence: str
    advice: str


@dataclass(frozen=True)
class Energy:
    """Whole devices' energy, from when the first kernel was seen."""

    joules: float
    seconds: float
    joules_per_step: float | None  # an estimate: recent power times the step time
    shared: bool  # NVML listed other processes on these devices


@dataclass(frozen=True)
class Operation:
    kind: str  # "launch", "graph", "replay", "copy", "memset", "sync", "alloc" or "free"
    name: str
    seconds_ago: float
    deferred: bool
    failed: bool


@dataclass(frozen=True)
class MemoryPoint:
    seconds: float  # since the process started
    live_bytes: int
    peak_bytes: int  # so far
    tensor_bytes: int | None  # these three are PyTorch's own
    peak_tensor_bytes: int | None
    reserved_bytes: int | None


@dataclass(frozen=True)
class Growth:
    """Estimates, for memory that keeps rising at its present rate."""

    bytes_per_second: float
    bytes_per_step: float | None
    seconds_left: float | None
    last_step: int | None  # at which the device is full


@dataclass(frozen=True)
class OutOfMemory:
    """The last allocation that the driver refused. A framework may have recovered from it."""

    count: int
    seconds: float  # since the process started
    requested_bytes: int  # 0 for a call that names no size
    free_bytes: int
    live_bytes: int
    tensor_bytes: int | None
    device_bytes: int | None


@dataclass(frozen=True)
class Memory:
    """The program's own device allocations, without what the pool holds."""

    live_bytes: int
    peak_bytes: int
    tensor_bytes: int | None  # these three are PyTorch's own
    peak_tensor_bytes: int | None
    reserved_bytes: int | None
    timeline: list[MemoryPoint]
    growth: Growth | None
    out_of_memory: OutOfMemory | None


@dataclass(frozen=True)
class Process:
    identity: Identity
    state: State
    kernels: list[Kernel]  # by GPU time, then by launches
    steps: Steps | None
    time_use: TimeUse | None
    verdict: Verdict | None
    energy: Energy | None
    last_operations: list[Operation]  # oldest first
    memory: Memory | None = None

    @property
    def label(self) -> str:
        return self.identity.label

    @property
    def work(self) -> int:
        return self.state.work

    @property
    def seconds_since_last_call(self) -> float | None:
        last = self.state.counters.get("last_call_ticks")
        return self.identity.seconds(max(0, self.state.ticks - last)) if last else None

    @property
    def is_idle(self) -> bool:
        """Whether its steps, time use and verdict describe the past."""
        limit = max(IDLE_SECONDS, IDLE_STEPS * self.steps.seconds if self.steps else 0)
        return (self.seconds_since_last_call or 0) > limit


@dataclass(frozen=True)
class Unlisted:
    """The sums of a run's ended processes that are no longer kept one by one."""

    count: int = 0
    counters: dict[str, int] = field(default_factory=dict)  # those of figures.SUMMED
    inline_launches: dict[str, int] = field(default_factory=dict)
    records_dropped: int = 0
    gpus: list[str] = field(default_factory=list)
    kernels: list[Kernel] = field(default_factory=list)


@dataclass(frozen=True)
class Straggler:
    process_id: str  # Identity.id
    rank: int
    host: str
    evidence: str


@dataclass(frozen=True)
class Governing:
    """What the power governor does for one job. Shares are from 0 to 1."""

    gpus: list[str]
    process_ids: list[str]  # Identity.id
    simulated: bool
    dry_run: bool
    max_slowdown: float
    state: str  # "measuring", "governing", "holding" or "ended"
    reason: str | None  # why it holds still, or gave up
    knob: str | None  # "clock" or "power"
    settings: dict[str, float]  # MHz or watts, by UUID; empty while the GPUs are as found
    slowdown: Interval | None  # against its own baseline windows, once it has changed something
    saving: Interval | None
    measured_seconds: float  # the time that those two cover
    changes: int
    restarts: int  # for a new workload
    held_seconds: dict[str, float]  # by reason

    @property
    def values_text(self) -> str:
        values = dict.fromkeys(f"{value:g}" for value in self.settings.values())
        return (
            f"{', '.join(values)} {'MHz' if self.knob == 'clock' else 'W'}"
            if values
            else "as found"
        )

    @property
    def setting_text(self) -> str:
        name = "an SM clock ceiling" if self.knob == "clock" else "a power limit"
        return f"{name} of {self.values_text}" if self.settings else "the settings as found"


@dataclass(frozen=True)
class Snapshot:
    unix_time: float
    processes: list[Process]  # by job, rank and start
    gpus: list[Gpu]
    energy: Energy | None  # of the GPUs that these processes use, each counted once
    stragglers: list[Straggler]  # at most one a job
    problems: list[str]  # one line for each thing that could not be read
    governing: list[Governing] = field(default_factory=list)
    unwatched: dict[str, int] = field(default_factory=dict)  # processes in no figure, by reason
    unlisted: Unlisted = field(default_factory=Unlisted)

    @property
    def simulated(self) -> bool:
        return any(each.identity.simulated for each in self.processes) or any(
            gpu.simulated for gpu in self.gpus
        )

    @property
    def busiest(self) -> Process | None:
        """The process that speaks for a job, as ranks do the same steps."""
        return max(self.processes, key=lambda process: process.work, default=None)

    @property
    def processes_text(self) -> str:
        watched, missing = len(self.processes) + self.unlisted.count, sum(self.unwatched.values())
        return counted(watched, "process") + f" (and {missing:,} unwatched)" * bool(missing)

    @property
    def records_dropped(self) -> int:
        listed = sum(process.state.records_dropped for process in self.processes)
        return listed + self.unlisted.records_dropped

    @property
    def missing_readings(self) -> list[str]:
        """One line for each GPU and cause, and likewise for all of a GPU's MIG instances."""
        fields: dict[tuple[str, str], dict[str, None]] = {}
        for gpu in self.gpus:
            device = f"{'a MIG instance of ' * bool(gpu.mig_parent)}GPU {gpu.index}"
            for name, cause in gpu.unavailable.items():
                fields.setdefault((device, cause), {})[name] = None
        return [
            f"{device} gives no {', '.join(names)}: {cause}"
            for (device, cause), names in fields.items()
        ]

    def total(self, counter: str) -> int:
        """Of one of figures.SUMMED."""
        listed = sum(process.state.counters.get(counter, 0) for process in self.processes)
        return listed + self.unlisted.counters.get(counter, 0)

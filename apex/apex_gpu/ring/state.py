"""A segment's contents as plain values. Recordings store these, so fields are only ever added."""

from dataclasses import dataclass

SLOWEST_CLOCK, FASTEST_CLOCK = 10**6, 10**11


def as_mig_uuid(uuid: str) -> str:
    """NVML's name for a device, if it is a MIG instance. CUDA's UUID does not say."""
    return uuid.replace("GPU-", "MIG-", 1)


@dataclass(frozen=True)
class Identity:
    id: str  # unique, where pids repeat across time, hosts and namespaces
    pid: int  # in the reader's namespace if it is visible there, else in its own
    pid_namespace: int  # its own
    uid: int
    program: str
    host: str
    job: str  # the launcher's id for it, or empty
    run: str  # the `apex run` that started it, or empty
    rank: int | None
    world_size: int
    driver_version: int
    simulated: bool
    start_ticks: int
    start_unix_ns: int
    ticks_per_second: int
    inner_pid: int | None = None  # in its own namespace, where `pid` is in another

    def __post_init__(self) -> None:
        if not SLOWEST_CLOCK <= self.ticks_per_second <= FASTEST_CLOCK or self.start_ticks < 0:
            raise ValueError("its clock rate is damaged")

    @property
    def label(self) -> str:
        rank = "" if self.rank is None else f"rank {self.rank}, "
        return f"{self.program} ({rank}pid {self.pid} on {self.host})"

    def seconds(self, ticks: float) -> float:
        return ticks / self.ticks_per_second

    def unix_time(self, ticks: float) -> float:
        return self.start_unix_ns / 1e9 + self.seconds(ticks - self.start_ticks)


@dataclass(frozen=True)
class Feature:
    reason: str  # "active", or why not: see vocabulary.reason_text
    detail: str


@dataclass(frozen=True)
class Call:
    """A driver call that has not returned."""

    tid: int
    function: str
    seconds: float


@dataclass(frozen=True)
class Dag:
    """The dependencies that one batch, or one of the program's graphs, really has."""

    source: str  # "batch" or "graph"
    outcome: str  # "kept", "no_gain", "untimed" or "no_branches"
    symbols: list[str]
    tasks: list[int]  # in the program's order, each an index into `symbols`
    barriers: list[int]
    edges: list[list[int]]  # earlier task, later task, and bits of enum apex_hazard
    ordered_seconds: float | None = None  # the shortest launch of each kind while both were timed
    branched_seconds: float | None = None

    def __post_init__(self) -> None:
        if not (
            self.tasks
            and all(0 <= task < len(self.symbols) for task in self.tasks)
            and all(0 <= earlier < later < len(self.tasks) for earlier, later, _ in self.edges)
        ):
            raise ValueError("not a graph")


@dataclass(frozen=True)
class KernelBarrier:
    symbol: str
    reason: str  # a clause
    count: int  # the most in one batch or graph


@dataclass(frozen=True)
class Schedule:
    dags: list[Dag]  # the largest few
    barriers: list[KernelBarrier]


@dataclass(frozen=True)
class State:
    ticks: int  # when this was read
    alive: bool
    switched_off: bool
    gpus: list[str]  # UUIDs, as NVML writes them, of the devices that ran a kernel
    counters: dict[str, int]  # by their names in layout.h
    inline_launches: dict[str, int]  # by reason
    deferred_launch_seconds: float | None  # medians of sampled calls
    inline_launch_seconds: float | None
    features: dict[str, Feature]
    calls: list[Call]
    queue_depth: int
    queue_age_seconds: float
    records_dropped: int
    name_launches: list[int]  # exact launches of each name
    schedule: Schedule | None = None  # the scheduler's, not the segment's

    @property
    def work(self) -> int:
        """Launches and graph replays."""
        return self.counters.get("launches", 0) + self.counters.get("graph_launches", 0)

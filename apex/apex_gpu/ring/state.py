"""A segment's contents as plain values. Recordings store these, so fields are only ever added."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Identity:
    id: str  # unique, where pids repeat across time, hosts and namespaces
    pid: int  # in the process's own namespace
    pid_namespace: int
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

"""What the monitor reads and a recording stores. The analysis takes either source alike."""

from dataclasses import dataclass

from apex_gpu.model.snapshot import Gpu
from apex_gpu.ring.layout import Records
from apex_gpu.ring.state import Identity, State


@dataclass(frozen=True)
class Update:
    """What one process did since its last update."""

    identity: Identity
    new_names: list[str]
    lost: int  # records missing just before these
    records: Records
    state: State


@dataclass(frozen=True)
class GpuReadings:
    unix_time: float
    gpus: list[Gpu]


@dataclass(frozen=True)
class Omissions:
    """What the monitor could not read. It replaces the one before."""

    unwatched: dict[str, int]  # processes, by reason
    problems: list[str]


Event = Update | GpuReadings | Omissions

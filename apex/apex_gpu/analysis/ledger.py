"""Takes events, live or recorded, and gives snapshots."""

from apex_gpu.analysis.energy import Meter
from apex_gpu.analysis.process import ProcessAnalysis
from apex_gpu.analysis.stragglers import find_stragglers
from apex_gpu.events import Event, GpuReadings
from apex_gpu.snapshot import Gpu, Process, Snapshot


class Ledger:
    def __init__(self, horizon: float | None = None) -> None:
        """With a `horizon`, time use and verdicts cover that many recent seconds."""
        self._horizon = horizon
        self._processes: dict[str, ProcessAnalysis] = {}
        # Those that need a reading yet: the living, and the dead until they have had a last one.
        self._metered: dict[str, ProcessAnalysis] = {}
        self._gpus: dict[str, Gpu] = {}
        self._meter = Meter()

    def add(self, event: Event) -> None:
        if isinstance(event, GpuReadings):
            self._add_readings(event)
            return
        key = event.identity.id
        if key not in self._processes:
            self._processes[key] = self._metered[key] = ProcessAnalysis(event, self._horizon)
        self._processes[key].add(event)

    def _add_readings(self, readings: GpuReadings) -> None:
        for gpu in readings.gpus:
            self._gpus[gpu.uuid] = gpu
            users = [each for each in self._metered.values() if gpu.uuid in each.state.gpus]
            listed = gpu.process_count or 0
            for user in users:
                user.meter.add(readings.unix_time, gpu, is_shared=max(listed, len(users)) > 1)
                if user.state.alive:
                    user.memory.add_reading(gpu)
            if users:
                # A process of the job can hold a context on a GPU and launch nothing there.
                self._meter.add(readings.unix_time, gpu, is_shared=listed > len(self._metered))
        self._metered = {key: each for key, each in self._metered.items() if each.state.alive}

    def forget(self, process_id: str) -> None:
        self._processes.pop(process_id, None)
        self._metered.pop(process_id, None)
        if not self._processes:
            self._meter = Meter()

    def finish(self) -> None:
        """No more events will come for the processes so far."""
        for process in self._processes.values():
            process.finish()
        self._metered.clear()
        self._meter.pause()

    def gpus_in_use(self) -> set[str]:
        return {uuid for each in self._metered.values() for uuid in each.state.gpus}

    def has_simulated_process(self) -> bool:
        return any(each.identity.simulated for each in self._metered.values())

    def snapshot(self, unix_time: float, problems: list[str]) -> Snapshot:
        processes = sorted((each.snapshot() for each in self._processes.values()), key=_order)
        busiest = max(processes, key=lambda each: each.work, default=None)
        span = self._processes[busiest.identity.id].step_span() if busiest else None
        return Snapshot(
            unix_time=unix_time,
            processes=processes,
            gpus=list(self._gpus.values()),
            energy=self._meter.energy(span),
            stragglers=find_stragglers(processes),
            problems=problems,
        )


def _order(process: Process) -> tuple[str, int, int]:
    who = process.identity
    return who.job, -1 if who.rank is None else who.rank, who.start_unix_ns

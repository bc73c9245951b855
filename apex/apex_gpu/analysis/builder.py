"""Takes events, live or recorded, and gives snapshots."""

from collections import Counter
from dataclasses import replace

from apex_gpu.analysis.ended import EndedProcesses
from apex_gpu.analysis.energy import Meter
from apex_gpu.analysis.process import ProcessAnalysis
from apex_gpu.analysis.stragglers import find_stragglers
from apex_gpu.model.events import Event, GpuReadings, Omissions, Update
from apex_gpu.model.snapshot import Gpu, Process, Snapshot
from apex_gpu.ring.state import State, as_mig_uuid
from apex_gpu.ring.unwatched import unwatched_lines


class SnapshotBuilder:
    def __init__(self, horizon: float | None = None) -> None:
        """With a `horizon`, time use and verdicts cover that many recent seconds."""
        self._horizon = horizon
        self._processes: dict[str, ProcessAnalysis] = {}
        # Those that need a reading yet: the living, and the dead until they have had a last one.
        self._metered: dict[str, ProcessAnalysis] = {}
        self._ended = EndedProcesses()
        self._omissions = [Omissions({}, [])]  # of each run
        self._gpus: dict[str, Gpu] = {}
        self._meter = Meter()

    def add(self, event: Event) -> None:
        if isinstance(event, GpuReadings):
            self._add_readings(event)
        elif isinstance(event, Omissions):
            self._omissions[-1] = event
        else:
            self._add_update(replace(event, state=self._with_nvml_uuids(event.state)))

    def _add_update(self, update: Update) -> None:
        key = update.identity.id
        if key not in self._processes:
            self._processes[key] = self._metered[key] = ProcessAnalysis(update, self._horizon)
        self._processes[key].add(update)

    def _with_nvml_uuids(self, state: State) -> State:
        gpus = [mig if (mig := as_mig_uuid(uuid)) in self._gpus else uuid for uuid in state.gpus]
        return state if gpus == state.gpus else replace(state, gpus=gpus)

    def _add_readings(self, readings: GpuReadings) -> None:
        self._gpus |= {gpu.uuid: gpu for gpu in readings.gpus}
        for each in self._metered.values():
            each.state = self._with_nvml_uuids(each.state)
        for gpu in readings.gpus:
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

    def forget_gpus(self) -> None:
        self._gpus.clear()

    def retire(self, process_id: str) -> None:
        """No more updates will come for it. Past a limit, such processes are kept as sums."""
        if process := self._processes.get(process_id):
            process.finish()
            if unlisted := self._ended.add(process):
                self.forget(unlisted)

    def finish(self) -> None:
        """No more events will come for the processes so far."""
        for process in self._processes.values():
            process.finish()
        self._metered.clear()
        self._meter.pause()
        self._omissions.append(Omissions({}, []))

    def gpus_in_use(self) -> set[str]:
        return {uuid for each in self._metered.values() for uuid in each.state.gpus}

    def has_readings_of(self, uuid: str) -> bool:
        return uuid in self._gpus or as_mig_uuid(uuid) in self._gpus

    def has_simulated_process(self) -> bool:
        return any(each.identity.simulated for each in self._metered.values())

    def snapshot(self, unix_time: float, problems: list[str]) -> Snapshot:
        processes = sorted((each.snapshot() for each in self._processes.values()), key=_order)
        busiest = max(processes, key=lambda each: each.work, default=None)
        span = self._processes[busiest.identity.id].step_span() if busiest else None
        unwatched = sum((Counter(each.unwatched) for each in self._omissions), Counter[str]())
        omitted = dict.fromkeys(line for each in self._omissions for line in each.problems)
        return Snapshot(
            unix_time=unix_time,
            processes=processes,
            gpus=list(self._gpus.values()),
            energy=self._meter.energy(span),
            stragglers=find_stragglers(processes),
            problems=[*unwatched_lines(unwatched), *omitted, *problems],
            unwatched=dict(unwatched),
            unlisted=self._ended.unlisted(),
        )


def _order(process: Process) -> tuple[str, int, int]:
    who = process.identity
    return who.job, -1 if who.rank is None else who.rank, who.start_unix_ns

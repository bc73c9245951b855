"""Names the rank that the others wait for.

Ranks that synchronise have the same step time, so the straggler is the one that waits least.
"""

from collections.abc import Callable, Iterable
from statistics import median

from apex_gpu.model.snapshot import Process, Straggler, TimeUse
from apex_gpu.support.text import duration

SLOWER_BY = 1.2
LEAST_SHARE_OF_STEP = 0.1

# Each gives the share of a step that is the rank's own work.
_MEASURES: dict[str, Callable[[TimeUse], float | None]] = {
    "on the host, outside waits": lambda use: 1 - min(1.0, use.sync_share + use.copy_share),
    "in kernels other than NCCL's (estimate)": lambda use: use.gpu_compute_share,
    "in all": lambda use: 1.0,
}


def find_stragglers(processes: Iterable[Process]) -> list[Straggler]:
    jobs: dict[tuple[int, str, int], list[Process]] = {}
    for process in processes:
        who = process.identity
        if who.rank is not None and process.steps and process.time_use:
            jobs.setdefault((who.uid, who.job, who.world_size), []).append(process)
    groups = (ranks for members in jobs.values() for ranks in _by_rank(members))
    return [found for ranks in groups if (found := _straggler(ranks))]


def _by_rank(members: list[Process]) -> Iterable[dict[int, Process]]:
    """A rank that comes in two runs shows that they are different jobs, with one id or none."""
    places = {(each.identity.rank, each.identity.run) for each in members}
    are_different_jobs = len(places) > len({rank for rank, _ in places})
    groups: dict[str, dict[int, Process]] = {}
    # A rank's helper processes inherit its number, so the busiest comes last and stays.
    for process in sorted(members, key=_launches):
        who = process.identity
        groups.setdefault(who.run * are_different_jobs, {})[who.rank or 0] = process
    return groups.values()


def _launches(process: Process) -> int:
    return process.time_use.launches if process.time_use else 0


def _step_seconds(process: Process) -> float:
    return process.steps.seconds if process.steps else 0.0


def _straggler(ranks: dict[int, Process]) -> Straggler | None:
    worst, largest_excess = None, 0.0
    for description, measure in _MEASURES.items():
        work = {
            rank: share * _step_seconds(process)
            for rank, process in ranks.items()
            if process.time_use and (share := measure(process.time_use)) is not None
        }
        if len(work) < 2:
            continue
        rank = max(work, key=work.__getitem__)
        slowest, usual = work.pop(rank), median(work.values())
        excess, who = slowest - usual, ranks[rank].identity
        least = max(largest_excess, LEAST_SHARE_OF_STEP * _step_seconds(ranks[rank]))
        if slowest > SLOWER_BY * usual and excess > least:
            evidence = f"{duration(slowest)} a step {description}; others take {duration(usual)}"
            worst, largest_excess = Straggler(who.id, rank, who.host, evidence), excess
    return worst

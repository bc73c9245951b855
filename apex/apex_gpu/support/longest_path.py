"""The critical path of a graph of tasks."""

from collections.abc import Iterable, Sequence


def longest_path(weights: Sequence[float], edges: Iterable[Sequence[int]]) -> list[int]:
    """The heaviest chain of tasks. Each edge starts (earlier, later), sorted by the second."""
    ends, before = list(weights), dict[int, int]()
    for earlier, later, *_ in edges:
        if ends[earlier] + weights[later] > ends[later]:
            ends[later], before[later] = ends[earlier] + weights[later], earlier
    path = [ends.index(max(ends))]
    while path[-1] in before:
        path.append(before[path[-1]])
    return path[::-1]

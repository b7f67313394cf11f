"""Divides things into two sides at the least cost, as a minimum cut (Edmonds and Karp)."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Mapping
from typing import TypeVar

Thing = TypeVar("Thing", bound=Hashable)
_SOURCE, _SINK = object(), object()


def best_choice(
    gains: Mapping[Thing, float], links: Iterable[tuple[Thing, Thing, float]]
) -> set[Thing]:
    """The fewest things to choose for the greatest profit.

    A chosen thing earns its gain, which may be negative or infinite. A link costs its finite price
    if only one of its two things is chosen.
    """
    room: dict[object, dict[object, float]] = defaultdict(lambda: defaultdict(float))
    for thing, gain in gains.items():
        start, end = (_SOURCE, thing) if gain > 0 else (thing, _SINK)
        room[start][end] = abs(gain)
    for first, second, price in links:
        room[first][second] += price
        room[second][first] += price
    while _SINK in (parents := _reachable(room)):
        path, end = [], _SINK
        while end is not _SOURCE:
            path.append((parents[end], end))
            end = parents[end]
        flow = min(room[start][end] for start, end in path)
        for start, end in path:
            room[start][end] -= flow
            room[end][start] += flow
    return {thing for thing in gains if thing in parents}


def _reachable(room: Mapping[object, Mapping[object, float]]) -> dict[object, object]:
    """What the source reaches by edges with room, each with its parent on a shortest path."""
    parents, waiting = {_SOURCE: _SOURCE}, deque([_SOURCE])
    while waiting and _SINK not in parents:
        start = waiting.popleft()
        for end, left in room[start].items():
            if left > 0 and end not in parents:
                parents[end] = start
                waiting.append(end)
    return parents

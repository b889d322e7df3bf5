"""Posteriors that wait to be sent."""

from collections import OrderedDict, deque
from collections.abc import Iterable

from engine.structs import Vector

Waiting = tuple[str, int, bool, Vector]
"""A target's id, the model's version, whether the state is stale, and the summary."""


class Backlog:
    """First in, first out, until `limit` are waiting; beyond that, only each target's newest is kept."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._queue: deque[Waiting] = deque()
        self._newest: OrderedDict[str, Waiting] = OrderedDict()
        self.merged = 0

    def __len__(self) -> int:
        return len(self._queue) + len(self._newest)

    def add(self, posteriors: Iterable[Waiting]) -> None:
        if not self._newest and len(self._queue) < self._limit:
            self._queue.extend(posteriors)
            return
        for id, version, stale, summary in posteriors:
            self.merged += id in self._newest
            # Copied, since a view would keep its whole batch alive.
            self._newest[id] = id, version, stale, summary.copy()

    def take(self, most: int) -> list[Waiting]:
        taken = [self._queue.popleft() for _ in range(min(most, len(self._queue)))]
        return taken + [self._newest.popitem(last=False)[1] for _ in range(min(most - len(taken), len(self._newest)))]

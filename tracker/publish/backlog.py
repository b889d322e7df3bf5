"""Posteriors that wait to be sent."""

import itertools
from collections import deque
from typing import NamedTuple

import numpy as np

from engine.structs import Integers, Matrix, Vector

_MOST_WAITING, _MOST_BYTES = 20_000, 2**26


class Waiting(NamedTuple):
    slot: int
    id: str
    version: int
    summary: Vector


class Backlog:
    """First in, first out, until too many are waiting. Then it only marks the targets, whose newest posteriors are
    read from the bank in turn, until it has caught up.
    """

    def __init__(self, capacity: int) -> None:
        self._queue: deque[Waiting] = deque()
        self._marked, self._marks = np.zeros(capacity, bool), 0
        self._round = np.zeros(0, np.int64)
        self._merging = False
        self.merged = 0

    def __len__(self) -> int:
        return len(self._queue) + self._marks

    def add(self, slots: Integers, ids: list[str], version: int, summaries: Matrix) -> None:
        if len(self._queue) >= _MOST_WAITING or len(self._queue) * summaries[:1].nbytes > _MOST_BYTES:
            slots, self._merging = np.append([each.slot for each in self._queue], slots), True
            self._queue.clear()
        if self._merging:
            self.merged += len(slots) - self.refresh(slots)
        else:
            self._queue.extend(map(Waiting, slots.tolist(), ids, itertools.repeat(version), summaries))

    def refresh(self, slots: Integers) -> int:
        """Have these targets' newest posteriors sent. Returns how many were not already due."""
        fresh = np.unique(slots[~self._marked[slots]])
        self._marked[fresh] = True
        self._marks += len(fresh)
        return len(fresh)

    def take(self, most: int) -> list[Waiting]:
        return [self._queue.popleft() for _ in range(min(most, len(self._queue)))]

    def take_refreshed(self, most: int) -> Integers:
        """None while older posteriors wait, which would then follow their target's newest."""
        if self._queue or not self._marks:
            return self._round[:0]
        if not len(self._round):
            self._round = np.flatnonzero(self._marked)
        slots, self._round = self._round[:most], self._round[most:]
        self._marked[slots] = False
        self._marks -= len(slots)
        self._merging &= self._marks > 0
        return slots

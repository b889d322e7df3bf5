"""Posteriors that wait to be sent."""

from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from engine.structs import Flags, Integers, Matrix

_MOST_WAITING, _MOST_BYTES = 20_000, 2**26


class Waiting(NamedTuple):
    """A run of posteriors."""

    slots: Integers
    ids: NDArray[np.object_]
    versions: Integers
    summaries: Matrix

    @staticmethod
    def of(slots: Integers, ids: list[str], version: int, summaries: Matrix) -> "Waiting":
        return Waiting(slots, np.array(ids, object), np.full(len(slots), version), summaries)

    @staticmethod
    def join(runs: "list[Waiting]") -> "Waiting":
        return runs[0] if len(runs) == 1 else Waiting(*map(np.concatenate, zip(*runs, strict=True)))

    def part(self, rows: slice | Flags) -> "Waiting":
        if not isinstance(rows, slice) and rows.all():
            return self
        return Waiting(self.slots[rows], self.ids[rows], self.versions[rows], self.summaries[rows])


class Backlog:
    """First in, first out, until too many are waiting. Then it only marks the targets, whose newest posteriors are
    read from the bank in turn, until it has caught up.
    """

    def __init__(self, capacity: int) -> None:
        self._queue: deque[Waiting] = deque()
        self._queued = 0
        self._marked, self._marks = np.zeros(capacity, bool), 0
        self._round = np.zeros(0, np.int64)
        self.merging = False
        self.merged = 0

    def __len__(self) -> int:
        return self._queued + self._marks

    def add(self, run: Waiting) -> None:
        slots = run.slots
        if self._queued >= _MOST_WAITING or self._queued * run.summaries[:1].nbytes > _MOST_BYTES:
            self.keep_only_newest()
        if self.merging:
            self.merged += len(slots) - self.refresh(slots)
        elif len(slots):
            self._queue.append(run)
            self._queued += len(slots)

    def keep_only_newest(self) -> None:
        """Of what waits, and of what comes until that is out."""
        if self._queue:
            self.merged += self._queued - self.refresh(np.concatenate([each.slots for each in self._queue]))
            self._queue.clear()
            self._queued, self.merging = 0, True

    def merge(self, slots: Integers) -> None:
        """As under load, until these targets' newest are out."""
        self.merging |= self.refresh(slots) > 0

    def refresh(self, slots: Integers) -> int:
        """Have these targets' newest posteriors sent. Returns how many were not already due."""
        if not len(fresh := slots[~self._marked[slots]]):
            return 0
        fresh = np.unique(fresh)
        self._marked[fresh] = True
        self._marks += len(fresh)
        return len(fresh)

    def take(self, most: int) -> list[Waiting]:
        runs = []
        while self._queue and most > 0:
            run = self._queue.popleft()
            if len(run.slots) > most:
                self._queue.appendleft(run.part(slice(most, None)))
                run = run.part(slice(most))
            runs.append(run)
            most, self._queued = most - len(run.slots), self._queued - len(run.slots)
        return runs

    def take_refreshed(self, most: int) -> Integers:
        """None while older posteriors wait, which would then follow their target's newest."""
        if self._queue or not self._marks:
            return self._round[:0]
        if not len(self._round):
            self._round = np.flatnonzero(self._marked)
        slots, self._round = self._round[:most], self._round[most:]
        self._marked[slots] = False
        self._marks -= len(slots)
        self.merging &= self._marks > 0
        return slots

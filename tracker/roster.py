"""Who is being tracked, and the events of their lives: started, lost, reacquired, ended."""

import math
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.bank import NEWCOMERS, NO_SLOT, USED, Bank, taken, vacate_all
from engine.readings import LAST_ABSORBED, Outcome
from engine.structs import Codes, Flags, Integers, Vector
from tracker.config.schema import Targets
from tracker.ingest.ids import Keys

Ids = Sequence[str] | NDArray[np.object_]

_HEADROOM = 0.01
"""The share of a full bank that is kept for newcomers, by ending the targets that have been lost the longest."""


class Roster:
    """Its `clock` counts the seconds for which the service could hear, so that no target ends for an outage."""

    def __init__(self, bank: Bank, section: Targets, keys: Keys) -> None:
        self._keys = keys
        self._bank, self._section, capacity = bank, section, len(bank.tracks)
        self.clock, self.lost_seconds = 0.0, section.lost_seconds
        self.ids = [""] * capacity
        """By slot, as are the arrays; empty for a vacant one."""
        self.heard, self.t = np.full(capacity, np.inf), np.full(capacity, np.nan)
        self.lost = np.zeros(capacity, bool)
        self.present: set[str] = set()
        self.events: deque[dict[str, Any]] = deque()
        """Those that the broker has not confirmed."""
        self.raised = 0
        self.ended = Counter[str]()

    def note(
        self, ids: Ids, outcomes: Codes, slots: Integers, times: Vector, changes: Mapping[int, list[dict[str, Any]]]
    ) -> Integers:
        """After a batch, with the slots that the engine gave, the posteriors' times, and each row's other events.

        Returns plain slots.
        """
        new, absorbed = slots < NO_SLOT, outcomes <= LAST_ABSORBED
        slots = np.where(new, taken(slots), slots)
        restarted = outcomes == Outcome.RESTARTED
        eventful = new | restarted | (outcomes == Outcome.STARTED) | (absorbed & self.lost[slots])
        for row in sorted({*np.flatnonzero(eventful).tolist(), *changes}):
            slot = int(slots[row])
            if new[row]:
                self._end(slot, "evicted")
                self.ids[slot], self.heard[slot] = ids[row], self.clock
                self.present.add(ids[row])
            if absorbed[row] and (math.isnan(self.t[slot]) or self.lost[slot] or restarted[row]):
                event = "started" if math.isnan(self.t[slot]) else "reacquired"
                self.t[slot], self.lost[slot] = times[row], False
                self.announce(event, self.ids[slot], self.t[slot], **{"restarted": True} if restarted[row] else {})
            for change in changes.get(row, ()):
                self.announce(id=ids[row], **change)
        chosen = slots[absorbed]
        self.heard[chosen], self.t[chosen] = self.clock, np.where(np.isnan(self.t[chosen]), np.nan, times[absorbed])
        return slots

    def is_due(self) -> bool:
        return any(len(slots) for slots in self._due())

    def expire(self) -> Integers:
        """Returns the slots that have just been lost."""
        losing, silent, crowded = self._due()
        self.lose(losing)
        for slots, reason in (silent, "silent"), (crowded, "evicted"):
            self.end(slots, reason)
            vacate_all(self._bank, slots)
        return losing

    def lose(self, slots: Integers) -> None:
        self.lost[slots] = True
        for slot in self.begun(slots).tolist():
            self.announce("lost", self.ids[slot], self.t[slot])

    def end(self, slots: Integers, reason: str) -> None:
        for slot in slots.tolist():
            self._end(slot, reason)

    def forget(self, slots: Integers) -> None:
        """They go on elsewhere, and so do not end."""
        self.t[slots] = np.nan
        self.end(slots, "")
        vacate_all(self._bank, slots)

    def go_on_from(self, old: "Roster") -> None:
        """With its clock, counts and unconfirmed events."""
        self.heard += old.clock - self.clock
        self.clock, self.events, self.raised, self.ended = old.clock, old.events, old.raised, old.ended

    def take_over(self, old: "Roster", kept: Integers, moved: Integers) -> None:
        """The ids and timers of targets whose states have gone from its `kept` slots to the `moved`."""
        self.heard[moved] = old.heard[kept] + (self.clock - old.clock)
        self.t[moved], self.lost[moved] = old.t[kept], old.lost[kept]
        for slot, source in zip(moved.tolist(), kept.tolist(), strict=True):
            self.ids[slot] = old.ids[source]
            self.present.add(old.ids[source])

    def occupied(self) -> Integers:
        """The slots that have an id, whether or not its track has begun."""
        return np.flatnonzero(np.isfinite(self.heard[: self._bank.tally[USED]]))

    def tracked(self) -> Integers:
        """The slots of all tracks."""
        return np.flatnonzero(~np.isnan(self.t[: self._bank.tally[USED]]))

    def begun(self, slots: Integers) -> Integers:
        """Those that hold a track."""
        return np.asarray(slots[~np.isnan(self.t[slots])])

    def announce(self, event: str, id: str, t: float, **more: Any) -> None:
        self.raised += 1
        self.events.append({"event": event, "id": id, "t": float(t), "seq": self.raised, **more})

    def announce_end(self, id: str, t: float, reason: str) -> None:
        self.ended[reason] += 1
        self.announce("ended", id, t, reason=reason)

    @property
    def confirmed(self) -> int:
        return self.raised - len(self.events)

    def confirm(self, seq: int) -> None:
        """The broker has the events up to this one."""
        while self.events and self.events[0]["seq"] <= seq:
            self.events.popleft()

    def _due(self) -> tuple[Integers, Integers, Integers]:
        """To be lost, to end for their silence, and to end for want of room."""
        bank, used = self._bank, self._bank.tally[USED]
        silence, lost = self.clock - self.heard[:used], self.lost[:used]
        over: Flags = lost & (silence > self._section.lost_seconds + self._section.end_seconds)
        wanted = math.ceil(_HEADROOM * len(self.ids)) - bank.tally[NEWCOMERS] - over.sum() if not bank.room else 0
        crowded = np.flatnonzero(lost & ~over & (bank.place[:used] == 0)) if wanted > 0 else np.zeros(0, np.int64)
        crowded = crowded[np.argsort(-silence[crowded], kind="stable")][: max(wanted, 0)]
        return np.flatnonzero(~lost & (silence > self._section.lost_seconds)), np.flatnonzero(over), crowded

    def _end(self, slot: int, reason: str) -> None:
        if id := self.ids[slot]:
            if not math.isnan(self.t[slot]):
                self.announce_end(id, self.t[slot], reason)
            self.present.discard(id)
            self._keys.pop(id, None)
            self.ids[slot], self.heard[slot], self.t[slot], self.lost[slot] = "", np.inf, np.nan, False

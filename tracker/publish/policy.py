"""Which posteriors the daemon holds back, and when it sends one unasked: `[output]`'s rate limit, dead band,
heartbeat and coasting. None of this is state: after a restart each target's newest goes out anyway.
"""

import math

import numpy as np

from engine import summary
from engine.bank import USED
from engine.structs import Flags, Integers, Matrix, Vector
from tracker.config.schema import Output
from tracker.publish.backlog import Waiting
from tracker.publish.geodetic import DEGREE
from tracker.roster import Roster
from tracker.tracking import Tracking


class Policy:
    """`steady` are the columns of a summary in which any change is news."""

    def __init__(self, section: Output, tracking: Tracking, roster: Roster, steady: slice) -> None:
        named, layout, capacity = tracking.named, tracking.filter.layout, len(roster.ids)
        self._section, self._roster, self._bank, self._geodetic = section, roster, tracking.bank, named.geodetic
        self.thins = bool(section.min_interval_seconds or section.dead_band)
        self._axes = named.model.axes if named.models else 0
        first = summary.ORIGIN if named.geodetic else summary.MEAN if named.models else layout.probs
        stop = summary.MEAN + (self._axes or len(named.states)) if named.models else layout.errors
        self._watched, self._steady = slice(summary.HEADER + first, summary.HEADER + stop), steady
        self._sent_at, self._held = np.full(capacity, -np.inf), np.zeros(capacity, bool)
        self._sent_id = np.full(capacity, "", object)
        """Empty if what went out last was no plain posterior."""
        self._sent = np.zeros((capacity, stop - first + steady.stop - steady.start))

    @staticmethod
    def is_wanted(section: Output) -> bool:
        return bool(
            section.min_interval_seconds or section.dead_band or section.heartbeat_seconds or section.coast_seconds
        )

    def admit(self, run: Waiting, now: float) -> Integers:
        """The targets of these new posteriors whose newest goes out now."""
        slots, news = run.slots, np.ones(len(run.slots), bool)
        if self._section.dead_band:
            last = np.zeros(len(slots), bool)
            last[len(last) - 1 - np.unique(slots[::-1], return_index=True)[1]] = True
            slots, news = slots[last], self._is_news(run.part(last))
        allowed = self._waited(slots, now) >= self._section.min_interval_seconds
        self._held[slots] = news & ~allowed
        return slots[news & allowed]

    def due(self, now: float) -> Integers:
        """The targets whose newest posterior is to go out although none has just come."""
        section, used = self._section, slice(self._bank.tally[USED])
        waited, live = self._waited(used, now), ~self._roster.lost[used]
        due = self._held[used] | (live & (waited >= (section.heartbeat_seconds or math.inf)))
        if section.coast_seconds:
            due |= live & (waited >= section.coast_seconds) & (self.ahead(used) > 0)
        return self._roster.begun(np.flatnonzero(due & (waited >= section.min_interval_seconds)))

    def ahead(self, slots: Integers | slice) -> Vector:
        """Seconds by which each target's posterior is carried on. A lost one is where it was last seen."""
        silence = np.minimum(self._roster.clock - self._roster.heard[slots], self._roster.lost_seconds)
        return np.where(
            (silence >= (self._section.coast_seconds or math.inf)) & ~self._roster.lost[slots], silence, 0.0
        )

    def note_sent(self, run: Waiting, now: float) -> None:
        self._sent_at[run.slots], self._held[run.slots], self._sent[run.slots] = now, False, self._fields(run)
        self._sent_id[run.slots] = np.where(self._roster.lost[run.slots] | (self.ahead(run.slots) > 0), "", run.ids)

    def _waited(self, slots: Integers | slice, now: float) -> Vector:
        """A clock that is set back holds nothing up."""
        return np.asarray(abs(now - self._sent_at[slots]))

    def _fields(self, run: Waiting) -> Matrix:
        return np.hstack([run.summaries[:, self._watched], run.summaries[:, self._steady]])

    def _is_news(self, run: Waiting) -> Flags:
        fields = self._fields(run)
        moved, changed = np.split(fields - self._sent[run.slots], [self._watched.stop - self._watched.start], axis=1)
        if self._geodetic:
            moved[:, 2] += DEGREE * ((moved[:, 1] + 180) % 360 - 180) * np.cos(np.radians(fields[:, 0]))
            moved[:, 3] += DEGREE * moved[:, 0]
            moved = moved[:, 2:]
        distance = np.linalg.norm(moved, axis=1) if self._axes else abs(moved).max(axis=1)
        return np.asarray(
            (distance >= self._section.dead_band) | changed.any(axis=1) | (self._sent_id[run.slots] != run.ids)
        )

"""Bytes and the time in; posteriors, events and refusals out. No await, socket, file or clock."""

import math
from typing import Any, NamedTuple

import numpy as np

from engine import summary
from engine.bank import NO_SLOT
from engine.readings import LAST_ABSORBED, Outcome
from engine.structs import Codes
from tracker.config.schema import Config
from tracker.errors import ObservationError
from tracker.ingest.batches import Batch
from tracker.ingest.messages import decode, split
from tracker.publish.backlog import Backlog, Waiting
from tracker.roster import Roster
from tracker.topics import Topics
from tracker.tracking import Tracking

ROWS_AT_ONCE = 2048


class Refusal(NamedTuple):
    outcome: Outcome
    reason: str
    source: str
    id: str = ""


class Pipeline:
    """`receive` messages, `advance` while `unabsorbed`, then take what has come of them."""

    def __init__(self, config: Config, *, refits_inline: bool) -> None:
        self.config, self.topics = config, Topics(config.name)
        self.tracking = Tracking(config, refits_inline=refits_inline)
        self.roster = Roster(self.tracking.bank, config.targets, self.tracking.reader.keys)
        self.backlog = Backlog(len(self.tracking.bank.tracks))
        self._observations: list[dict[str, Any]] = []
        self._sources: list[str] = []
        self._refusals: list[Refusal] = []
        self.tally = np.zeros(len(Outcome), np.int64)
        # An empty batch loads the compiled code now, and not while the first message waits.
        self.tracking.absorb(Batch.blank(len(self.tracking.named.values), 0))

    @property
    def unabsorbed(self) -> int:
        return len(self._observations) + len(self._refusals)

    def counts(self) -> dict[str, int]:
        """Inputs so far, by outcome."""
        return {
            outcome.name.lower(): count for outcome, count in zip(Outcome, self.tally.tolist(), strict=True) if count
        }

    def receive(self, source: str, payload: bytes, id: str | None = None, arrival: float | None = None) -> None:
        """`source` names the message in refusals; `id` and `arrival` stand in for a missing id and time."""
        try:
            observations = split(decode(payload), self.tracking.named.value_names)
            if not observations:
                raise ObservationError("the batch is empty")
        except ObservationError as error:
            self._unreadable(str(error), source)
            return
        for observation in observations:
            if not isinstance(observation, dict):
                self._unreadable(f"an observation must be a map, got {type(observation).__name__}", source)
                continue
            if id is not None and observation.get("id") is None:
                observation["id"] = id
            if observation.get("t") is None:
                observation["t"] = arrival
            self._observations.append(observation)
            self._sources.append(source)

    def advance(self, now: float = math.nan) -> list[Refusal]:
        """Absorb up to ROWS_AT_ONCE observations. With no `now`, nothing is judged by the clock."""
        batch, sources = self.read()
        summaries, slots = np.zeros((len(sources), self.tracking.summary_size)), np.full(len(sources), NO_SLOT)
        runs = self.tracking.absorb(batch, summaries, slots, now + self.config.time.future_seconds)
        slots = self.roster.note(batch, slots, summaries[:, summary.HEADER + summary.TIME])
        for start, stop, version in runs:
            rows = start + np.flatnonzero(summaries[start:stop, summary.COUNT])
            self.backlog.add(slots[rows], [batch.ids[row] for row in rows.tolist()], version, summaries[rows])
        self.count(batch.outcomes)
        return self.refusals(batch, sources)

    def read(self) -> tuple[Batch, list[str]]:
        """Take up to ROWS_AT_ONCE observations as a batch, with the source of each."""
        observations, sources = self._observations[:ROWS_AT_ONCE], self._sources[:ROWS_AT_ONCE]
        del self._observations[:ROWS_AT_ONCE], self._sources[:ROWS_AT_ONCE]
        return self.tracking.reader.read(observations), sources

    def count(self, outcomes: Codes) -> None:
        self.tally += np.bincount(outcomes, minlength=len(Outcome))

    def refusals(self, batch: Batch, sources: list[str]) -> list[Refusal]:
        """The batch's, after those of the messages that could not be read at all."""
        unreadable, self._refusals = self._refusals, []
        return unreadable + [
            Refusal(Outcome(batch.outcomes[row]), self.tracking.reader.reason(batch, row), sources[row], batch.ids[row])
            for row in np.flatnonzero(batch.outcomes > LAST_ABSORBED).tolist()
        ]

    def expire(self) -> None:
        """Mark as lost, or end, the targets whose time has come by the roster's clock."""
        self.backlog.refresh(self.roster.expire())

    def take_posteriors(self, most: int, now: float = math.nan) -> list[dict[str, Any]]:
        """With a clock, those of targets that have ended are passed over: they would stay on the broker for good."""
        roster, tracking, waiting = self.roster, self.tracking, self.backlog.take(most)
        if not math.isnan(now):
            count, waiting = len(waiting), [each for each in waiting if roster.ids[each.slot] == each.id]
            self.backlog.merged += count - len(waiting)
        if len(slots := roster.begun(self.backlog.take_refreshed(most - len(waiting)))):
            newest = zip(slots.tolist(), tracking.summarise(slots), strict=True)
            waiting += [Waiting(slot, roster.ids[slot], tracking.parameters.version, row) for slot, row in newest]
        if not waiting:
            return []
        places, ids, versions, summaries = zip(*waiting, strict=True)
        posteriors = tracking.describer.posteriors(ids, versions, tracking.horizons, np.array(summaries))
        for posterior, lost in zip(posteriors, roster.lost[[*places]].tolist(), strict=True):
            if lost:
                posterior["status"] = "lost"
            if posterior["t"] < now - self.config.time.stale_seconds:
                posterior["stale"] = True
        return posteriors

    def discard_input(self) -> None:
        for waiting in self._observations, self._sources, self._refusals:
            waiting.clear()

    def _unreadable(self, reason: str, source: str) -> None:
        self.tally[Outcome.UNREADABLE] += 1
        self._refusals.append(Refusal(Outcome.UNREADABLE, reason, source))


def format_counts(counts: dict[str, int]) -> str:
    return " ".join(f"{name}={count}" for name, count in counts.items()) or "no input"

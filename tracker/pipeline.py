"""Bytes and the time in; posteriors, events and refusals out. No await, socket, file or clock."""

import itertools
import math
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from engine import summary
from engine.readings import LAST_ABSORBED, Outcome
from engine.structs import Codes, Matrix
from tracker.config.schema import Config
from tracker.errors import ObservationError
from tracker.ingest.batches import Batch
from tracker.ingest.messages import decode, split
from tracker.publish.backlog import Backlog
from tracker.topics import Topics
from tracker.tracking import Tracking

ROWS_AT_ONCE = 2048
_BACKLOG = 20_000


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
        self.backlog = Backlog(_BACKLOG)
        self.events: deque[dict[str, Any]] = deque(maxlen=len(self.tracking.bank.tracks))
        self._observations: list[dict[str, Any]] = []
        self._sources: list[str] = []
        self._refusals: list[Refusal] = []
        self._counts = np.zeros(len(Outcome), np.int64)
        # An empty batch loads the compiled code now, and not while the first message waits.
        self.tracking.absorb(Batch.blank(len(self.tracking.named.values), 0))

    @property
    def unabsorbed(self) -> int:
        return len(self._observations) + len(self._refusals)

    def counts(self) -> dict[str, int]:
        """Inputs so far, by outcome."""
        return {
            outcome.name.lower(): count for outcome, count in zip(Outcome, self._counts.tolist(), strict=True) if count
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
        summaries = np.zeros((len(sources), self.tracking.summary_size))
        for start, stop, version in self.tracking.absorb(batch, summaries, now + self.config.time.future_seconds):
            self._queue_results(batch, summaries, range(start, stop), version, now - self.config.time.stale_seconds)
        self.count(batch.outcomes)
        return self.refusals(batch, sources)

    def read(self) -> tuple[Batch, list[str]]:
        """Take up to ROWS_AT_ONCE observations as a batch, with the source of each."""
        observations, sources = self._observations[:ROWS_AT_ONCE], self._sources[:ROWS_AT_ONCE]
        del self._observations[:ROWS_AT_ONCE], self._sources[:ROWS_AT_ONCE]
        return self.tracking.reader.read(observations), sources

    def count(self, outcomes: Codes) -> None:
        self._counts += np.bincount(outcomes, minlength=len(Outcome))

    def refusals(self, batch: Batch, sources: list[str]) -> list[Refusal]:
        """The batch's, after those of the messages that could not be read at all."""
        unreadable, self._refusals = self._refusals, []
        return unreadable + [
            Refusal(Outcome(batch.outcomes[row]), self.tracking.reader.reason(batch, row), sources[row], batch.ids[row])
            for row in np.flatnonzero(batch.outcomes > LAST_ABSORBED).tolist()
        ]

    def take_posteriors(self, most: int) -> list[dict[str, Any]]:
        if not (waiting := self.backlog.take(most)):
            return []
        ids, versions, stale, summaries = zip(*waiting, strict=True)
        posteriors = self.tracking.describer.posteriors(ids, versions, self.tracking.horizons, np.array(summaries))
        for posterior, is_stale in zip(posteriors, stale, strict=True):
            if is_stale:
                posterior["stale"] = True
        return posteriors

    def _queue_results(self, batch: Batch, summaries: Matrix, rows: range, version: int, stale_before: float) -> None:
        part = slice(rows.start, rows.stop)
        outcomes, times = batch.outcomes[part].tolist(), summaries[part, summary.HEADER + summary.TIME].tolist()
        results = list(zip(rows, outcomes, times, strict=True))
        self.backlog.add(
            (batch.ids[row], version, t < stale_before, summaries[row])
            for row, _, t in itertools.compress(results, summaries[part, summary.COUNT].tolist())
        )
        if Outcome.STARTED in outcomes:
            self.events += (
                {"event": "started", "id": batch.ids[row], "t": t}
                for row, outcome, t in results
                if outcome == Outcome.STARTED
            )

    def _unreadable(self, reason: str, source: str) -> None:
        self._counts[Outcome.UNREADABLE] += 1
        self._refusals.append(Refusal(Outcome.UNREADABLE, reason, source))


def format_counts(counts: dict[str, int]) -> str:
    return " ".join(f"{name}={count}" for name, count in counts.items()) or "no input"

"""Bytes and the time in; posteriors, events and refusals out. No await, socket, file or clock."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from engine import summary
from engine.bank import NO_SLOT
from engine.readings import LAST_ABSORBED, TIME, Outcome
from engine.structs import Codes, Integers, Matrix
from tracker.config.named import NamedModel
from tracker.config.schema import Config
from tracker.ingest.batches import Batch
from tracker.ingest.inbox import Inbox
from tracker.ingest.offset import ClockOffset
from tracker.ingest.rows import Envelope, Rows
from tracker.ingest.scans import ScanInbox
from tracker.labels import Labeller
from tracker.publish.backlog import Waiting
from tracker.publish.queue import PosteriorQueue
from tracker.roster import Ids, Roster
from tracker.scanning import tracking_of
from tracker.topics import Topics

ROWS_AT_ONCE = 2048


class Refusal(NamedTuple):
    outcome: Outcome
    reason: str
    source: str
    id: str = ""


class Pipeline:
    """`deliver` messages and `advance` while any are `unabsorbed`; then take `posteriors` and `roster.events`."""

    _queue_type = PosteriorQueue

    def __init__(self, config: Config, *, refits_inline: bool, like: NamedModel | None = None) -> None:
        self.config, self.topics = config, topics_of(config)
        self.tracking = tracking_of(config, refits_inline=refits_inline, like=like)
        self.roster = Roster(self.tracking.bank, config.targets, self.tracking.reader.keys)
        self.labeller = Labeller(config, self.tracking)
        self.posteriors = self._queue_type(config, self.tracking, self.roster, self.labeller)
        self.inbox = inbox_of(self.tracking.named)
        self.clock_offset = ClockOffset()
        self.tally = np.zeros(len(Outcome), np.int64)
        self.before_absorbing: Callable[[Batch], None] = lambda _: None
        """Is shown each batch of observations."""
        self.tracking.warm_up()

    @property
    def unabsorbed(self) -> int:
        return len(self.inbox)

    @property
    def any_usable(self) -> bool:
        return bool(self.tally[: LAST_ABSORBED + 1].any())

    def counts(self) -> dict[str, int]:
        """Inputs so far, by outcome."""
        return {
            outcome.name.lower(): count for outcome, count in zip(Outcome, self.tally.tolist(), strict=True) if count
        }

    def deliver(self, topic: str, payload: bytes, arrival: float | None) -> None:
        """A message from the broker, which may also send what the tracker has published, or no longer listens to."""
        if self.topics.is_input(topic):
            self.inbox.add_message(payload, Envelope(topic, None, arrival, topic))

    def advance(self, now: float = math.nan, most: int = ROWS_AT_ONCE) -> list[Refusal]:
        """Absorb up to ROWS_AT_ONCE observations. With no `now`, nothing is judged by the clock."""
        batch, source_of = self.read()
        self.absorb(batch, now)
        return self.refusals(batch, source_of, most)

    def absorb(self, batch: Batch, now: float = math.nan) -> Integers:
        """Returns each row's slot."""
        self.before_absorbing(batch)
        detail, count = self.posteriors.detail(now), len(batch.keys)
        width = self.tracking.summary_size if detail else summary.HEADER + summary.TIME + 1
        summaries, slots = np.zeros((count, width)), np.full(count, NO_SLOT)
        self.clock_offset.note(now, batch.readings[TIME][batch.outcomes == Outcome.APPLIED])
        runs = self.tracking.absorb(batch, summaries, slots, now + self.config.time.future_seconds, detail)
        slots = self._note(batch.ids, batch.outcomes, slots, summaries, now)
        for start, stop, version in runs:
            run = Waiting.of(slots[start:stop], batch.ids[start:stop], version, summaries[start:stop])
            self.posteriors.add(run.part(run.summaries[:, summary.COUNT] != 0), now)
        self.count(batch.outcomes)
        return slots

    def read(self) -> tuple[Batch, Callable[[int], str]]:
        """Take up to ROWS_AT_ONCE observations as a batch, with what gives the source of a row."""
        batch, given = self.read_rows()
        return batch, lambda row: given.envelope(row).source

    def read_rows(self) -> tuple[Batch, Rows]:
        mapped, given = self.inbox.take(ROWS_AT_ONCE)
        return self.tracking.reader.read_mapped(mapped), given

    def count(self, outcomes: Codes) -> None:
        self.tally += np.bincount(outcomes, minlength=len(Outcome))

    def refusals(self, batch: Batch, source_of: Callable[[int], str], most: int = ROWS_AT_ONCE) -> list[Refusal]:
        """Those of the messages that gave no row, which are counted now, and the batch's, `most` of each outcome."""
        return self.passed() + self.refused_rows(batch, source_of, most)

    def passed(self) -> list[Refusal]:
        refusals = [Refusal(Outcome[outcome.upper()], *rest) for outcome, *rest in self.inbox.take_passed()]
        for refusal in refusals:
            self.tally[refusal.outcome] += 1
        return [refusal for refusal in refusals if refusal.outcome != Outcome.IGNORED]

    def refused_rows(self, batch: Batch, source_of: Callable[[int], str], most: int) -> list[Refusal]:
        reason, outcomes, ids = self.tracking.reader.reason, batch.outcomes, batch.ids
        kinds = set(outcomes[outcomes > LAST_ABSORBED].tolist()) - {Outcome.IGNORED}
        refused = sorted(row for kind in kinds for row in np.flatnonzero(outcomes == kind)[:most].tolist())
        return [
            Refusal(Outcome(outcomes[row]), reason(batch, row), source_of(row), ids[row] if ids else "")
            for row in refused
        ]

    def expire(self) -> None:
        """Mark as lost, or end, the targets whose time has come by the roster's clock."""
        self.posteriors.backlog.refresh(self.roster.expire())

    def _note(self, ids: Ids, outcomes: Codes, slots: Integers, summaries: Matrix, now: float) -> Integers:
        """Raise the events of these posteriors, whose slots are as the engine gives them. Returns plain slots."""
        changes = self.labeller.judge(summaries, slots, outcomes, now - self.config.time.stale_seconds)
        return self.roster.note(ids, outcomes, slots, summaries[:, summary.HEADER + summary.TIME], changes)


def topics_of(config: Config) -> Topics:
    return Topics(config.name, config.feed.topics if config.feed else ())


def inbox_of(named: NamedModel) -> Inbox:
    topics = topics_of(named.config)
    if named.config.scans:
        return ScanInbox(topics, named.feed, named.value_names, named.needing_places)
    symbolic = {value.name for value in named.values if value.symbols}
    return Inbox(topics, named.feed, named.value_names, symbolic, named.needing_places)


def format_counts(counts: dict[str, int]) -> str:
    return " ".join(f"{name}={count}" for name, count in counts.items()) or "no input"

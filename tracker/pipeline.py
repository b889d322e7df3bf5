"""Bytes and the time in; posteriors, events and refusals out. No await, socket, file or clock."""

import logging
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from engine import summary
from engine.bank import NO_SLOT
from engine.readings import LAST_ABSORBED, TIME, Outcome
from engine.structs import Codes, Flags, Integers, Matrix
from tracker.config.named import NamedModel
from tracker.config.schema import Config
from tracker.ingest.batches import Batch
from tracker.ingest.inbox import Inbox
from tracker.ingest.offset import ClockOffset
from tracker.ingest.rows import Envelope, Rows
from tracker.ingest.scans import ScanInbox
from tracker.labels import Labeller
from tracker.publish.backlog import Backlog, Waiting
from tracker.publish.columns import Columns, Same, Sometimes, rows
from tracker.publish.policy import Policy
from tracker.roster import Ids, Roster
from tracker.scanning import tracking_of
from tracker.topics import Topics
from tracker.tracking import Detail
from tracker.zones import chances_by_name

log = logging.getLogger(__name__)

ROWS_AT_ONCE = 2048
_NOT_ANY = np.zeros(1, bool)


class Refusal(NamedTuple):
    outcome: Outcome
    reason: str
    source: str
    id: str = ""


class Pipeline:
    """`receive` messages, `advance` while `unabsorbed`, then take what has come of them."""

    def __init__(self, config: Config, *, refits_inline: bool) -> None:
        self.config, self.topics = config, topics_of(config)
        self.tracking = tracking_of(config, refits_inline=refits_inline)
        self.roster = Roster(self.tracking.bank, config.targets, self.tracking.reader.keys)
        self.backlog = Backlog(len(self.tracking.bank.tracks))
        self.labeller = Labeller(config, self.tracking)
        steady = slice(self.labeller.columns.start, self.tracking.summary_size - bool(config.scans))
        self._policy = (
            Policy(config.output, self.tracking, self.roster, steady) if Policy.is_wanted(config.output) else None
        )
        self.inbox = inbox_of(self.tracking.named)
        self.clock_offset = ClockOffset()
        if complaint := unplaced(self.tracking.named):
            log.warning("%s", complaint)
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

    def receive(self, source: str, payload: bytes, id: str | None = None, arrival: float | None = None) -> None:
        """A message with no topic. `source` names it in refusals; `id` and `arrival` stand in for its id and time."""
        self.inbox.add_message(payload, Envelope(source, id, arrival))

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
        detail, count = self._detail(now), len(batch.keys)
        width = self.tracking.summary_size if detail else summary.HEADER + summary.TIME + 1
        summaries, slots = np.zeros((count, width)), np.full(count, NO_SLOT)
        self.clock_offset.note(now, batch.readings[TIME][batch.outcomes == Outcome.APPLIED])
        runs = self.tracking.absorb(batch, summaries, slots, now + self.config.time.future_seconds, detail)
        slots = self._note(batch.ids, batch.outcomes, slots, summaries, now)
        for start, stop, version in runs:
            run = Waiting.of(slots[start:stop], batch.ids[start:stop], version, summaries[start:stop])
            self._queue(run.part(run.summaries[:, summary.COUNT] != 0), now)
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
        self.backlog.refresh(self.roster.expire())

    def release(self, now: float) -> None:
        """A few times a second: queue what the publishing policy has due."""
        if self._policy:
            self.backlog.refresh(self._policy.due(now))

    def take_columns(self, most: int, now: float = math.nan) -> Columns:
        """The next posteriors; empty if there are none.

        With a clock, those of targets that have ended are passed over: they would stay on the broker for good.
        """
        roster, runs = self.roster, self.backlog.take(most)
        if runs and not math.isnan(now):
            run = Waiting.join(runs)
            runs = [run.part(run.ids == np.array([roster.ids[slot] for slot in run.slots.tolist()], object))]
            self.backlog.merged += len(run.slots) - len(runs[0].slots)
        taken = sum(len(run.slots) for run in runs)
        if len(slots := roster.begun(self.backlog.take_refreshed(most - taken))):
            runs.append(self._newest(slots))
        elif not taken:
            return {}
        run = Waiting.join(runs)
        if self._policy and not math.isnan(now):
            self._policy.note_sent(run, now)
        return self._describe(run, now)

    def newest(self, slots: Integers, now: float) -> Columns:
        """The posteriors of these tracks, of which there must be some, as they would go out now."""
        return self._describe(self._newest(slots), now)

    def take_posteriors(self, most: int, now: float = math.nan) -> list[dict[str, Any]]:
        """The same, each as a map."""
        return rows(self.take_columns(most, now))

    def _note(self, ids: Ids, outcomes: Codes, slots: Integers, summaries: Matrix, now: float) -> Integers:
        """Raise the events of these posteriors, whose slots are as the engine gives them. Returns plain slots."""
        changes = self.labeller.judge(summaries, slots, outcomes, now - self.config.time.stale_seconds)
        return self.roster.note(ids, outcomes, slots, summaries[:, summary.HEADER + summary.TIME], changes)

    def _queue(self, run: Waiting, now: float) -> None:
        if policy := self._thinning(now):
            self.backlog.refresh(policy.admit(run, now))
        else:
            self.backlog.add(run)

    def _thinning(self, now: float) -> Policy | None:
        return self._policy if self._policy and self._policy.thins and not math.isnan(now) else None

    def _detail(self, now: float) -> Detail:
        """Where only each target's newest posterior will go out, it is summarised then."""
        if not (self._thinning(now) or self.backlog.merging):
            return Detail.ALL
        return Detail.PRESENT if self.labeller.active or self.config.output.dead_band else Detail.HEADER

    def _newest(self, slots: Integers) -> Waiting:
        summaries = self.tracking.summarise(slots, self._policy.ahead(slots) if self._policy else 0.0)
        self.labeller.show(slots, summaries)
        ids = [self.roster.ids[slot] for slot in slots.tolist()]
        return Waiting.of(slots, ids, self.tracking.parameters.version, summaries)

    def _describe(self, run: Waiting, now: float) -> Columns:
        tracking, zones = self.tracking, self.tracking.zones
        columns = tracking.describer.posteriors(
            run.ids.tolist(),
            run.versions,
            tracking.horizons,
            run.summaries[:, : zones.column],
            self.labeller.at_rest(run.summaries),
        )
        for index, estimate in enumerate((columns, *columns.get("predictions", ())) if zones.listed else ()):
            packed = run.summaries[:, zones.column + index * zones.listed :][:, : zones.listed]
            estimate["zones"] = chances_by_name(tracking.zone_names, packed)
        if self.labeller.active:
            columns |= self.labeller.describe(run.summaries)
        lost, coasting = self._doubts(run, now)
        if lost.any() or coasting.any():
            columns["status"] = np.where(lost, "lost", np.where(coasting, "coasting", "tracking")).tolist()
        if (stale := columns["t"] < now - self.config.time.stale_seconds).any():
            columns["stale"] = Sometimes(stale, Same(True))
        return columns

    def _doubts(self, run: Waiting, now: float) -> tuple[Flags, Flags]:
        """Which are lost, and which are coasting."""
        if not (self._policy and self.config.output.coast_seconds):
            return self.roster.lost[run.slots], _NOT_ANY
        carried = run.summaries[:, summary.HEADER + summary.TIME] > self.roster.t[run.slots]
        return self.roster.lost[run.slots], carried & (self._policy.ahead(run.slots) > 0)


def topics_of(config: Config) -> Topics:
    return Topics(config.name, config.feed.topics if config.feed else ())


def inbox_of(named: NamedModel) -> Inbox:
    if named.config.scans:
        return ScanInbox(topics_of(named.config), named.config.feed, named.value_names)
    symbolic = {value.name for value in named.values if value.symbols}
    return Inbox(topics_of(named.config), named.config.feed, named.value_names, symbolic)


def unplaced(named: NamedModel) -> str | None:
    """A complaint, if the feed has several sensors whose positions matter and nothing gives them."""
    feed, sections = named.config.feed, named.config.sensors.values()
    placeless = any(kind.uses_at and not section.at for kind, section in zip(named.sensors, sections, strict=False))
    if feed and feed.sensor and placeless and not (feed.at or feed.places):
        return "Every sensor is taken to stand at the origin; give their positions in [feed.places]"
    return None


def format_counts(counts: dict[str, int]) -> str:
    return " ".join(f"{name}={count}" for name, count in counts.items()) or "no input"

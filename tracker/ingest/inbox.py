"""Messages and tables in; runs of mapped rows out, in the order that they came. It needs no engine."""

from collections import deque
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tracker.config.feed import Feed
from tracker.errors import ConfigError, ObservationError
from tracker.ingest.files import Letter
from tracker.ingest.mapping import FeedMapping, Mapped
from tracker.ingest.messages import as_maps, decode, split, split_foreign
from tracker.ingest.rows import Envelope, Lists, Records, Rows, Table
from tracker.topics import Topics

_FEWEST_AS_COLUMNS = 64
"""Among maps, a message of columns begins a batch of its own, which a few rows do not repay."""
_Run = TypeVar("_Run", Records, Lists)


class Passed(NamedTuple):
    """A message or a row that gave nothing to map."""

    outcome: str
    reason: str
    source: str


class Inbox:
    def __init__(
        self,
        topics: Topics,
        feed: Feed | None,
        values: Sequence[str],
        symbolic: Collection[str] = (),
        located: Collection[str] = (),
    ) -> None:
        feed = feed or Feed()
        self._topics, self._values = topics, values
        self.mapping = FeedMapping(feed, values, symbolic, located)
        if not any(self.mapping.values.values()):
            raise ConfigError(f"feed.values: expected at least one of the model's, {', '.join(values)}")
        self._standard = FeedMapping(Feed(unknown=feed.unknown, places=feed.places), values, symbolic, located)
        self._own = self._standard if feed.is_foreign else self.mapping
        self._runs: deque[tuple[FeedMapping, Rows]] = deque()
        self._waiting, self._passed = 0, list[Passed]()
        self._taken = 0
        """Rows of the first run."""

    def __len__(self) -> int:
        return self._waiting + len(self._passed)

    def add_message(self, payload: bytes, envelope: Envelope) -> None:
        """One with no topic is a file's line, and is the feed's."""
        mapping, topic = self.mapping, envelope.topic
        if topic is not None and self._topics.holds_observations(topic):
            mapping, envelope = self._own, Envelope(envelope.source, self._topics.id_in(topic), *envelope[2:])
        elif topic is not None:
            if mapping.feed.topics and not self._topics.is_feed(topic):
                return self.pass_over("ignored", "its topic is not among feed.topics", envelope.source)
            if not payload:
                return self.pass_over("ignored", "it only clears a retained message", envelope.source)
            envelope = envelope._replace(id=topic)
        try:
            return self._add_decoded(mapping, decode(payload, lenient=mapping.foreign), envelope)
        except ObservationError as error:
            return self.pass_over("unreadable", str(error), envelope.source)

    def add(self, item: Table | Letter | Passed) -> None:
        if isinstance(item, Letter):
            self.add_message(item.payload, item.envelope)
        elif isinstance(item, Passed):
            self._passed.append(item)
        elif len(item):
            self._add_table(item)

    def finish(self) -> None:
        """No more is to come."""

    def as_sent(self, observation: dict[str, Any]) -> dict[str, Any]:
        """What to publish on `obs` for a tracker with this feed to read it as this observation."""
        feed, sent = self._own.feed, dict(observation)
        if "t" in sent:
            sent["t"] -= feed.time_offset_seconds
        for name in sent.keys() & {"t", "at", "heading", *self._values}:
            if (factor := feed.factor(name)) != 1:
                sent[name] = np.divide(sent[name], factor).tolist()
        return sent

    def mapping_for(self, table: Table) -> FeedMapping:
        return self._standard if table.header.standard else self.mapping

    def pass_over(self, outcome: str, reason: str, source: str) -> None:
        self._passed.append(Passed(outcome, reason, source))

    def take_passed(self) -> list[Passed]:
        passed, self._passed = self._passed, []
        return passed

    def take(self, most: int) -> tuple[Mapped, Rows]:
        mapping, run = self._runs[0] if self._runs else (self._own, Records())
        first, self._taken = self._taken, self._taken + most
        rows = run[first : self._taken] if len(run) > most else run
        if self._taken >= len(run):
            self._taken = 0
            if self._runs:
                self._runs.popleft()
        self._waiting -= len(rows)
        return mapping.apply(rows), rows

    def clear(self) -> None:
        self._runs.clear()
        self._waiting, self._taken, self._passed = 0, 0, []

    def _add_table(self, table: Table) -> None:
        self._runs.append((self.mapping_for(table), table))
        self._waiting += len(table)

    def _add_decoded(self, mapping: FeedMapping, message: Any, envelope: Envelope) -> None:
        if isinstance(found := self._split(mapping, message, envelope), dict):
            if (count := len(next(iter(found.values())))) >= _FEWEST_AS_COLUMNS:
                self._open_run(mapping, Lists).extend(found, envelope)
                self._waiting += count
                return
            found = as_maps(found)
        if set(map(type, found)) != {dict}:
            for other in (each for each in found if type(each) is not dict):
                reason = f"an observation must be a map, got {type(other).__name__}"
                self.pass_over("unreadable", reason, envelope.source)
            if not (found := [each for each in found if type(each) is dict]):
                return
        self._open_run(mapping, Records).extend(found, envelope, message)
        self._waiting += len(found)

    def _split(self, mapping: FeedMapping, message: Any, envelope: Envelope) -> list[Any] | dict[str, list[Any]]:
        if not mapping.foreign:
            return split(message, self._values)
        if not (records := split_foreign(message, mapping.feed.each, optional=bool(mapping.feed.only))):
            self.pass_over("ignored", "it lists no targets", envelope.source)
        return records

    def _open_run(self, mapping: FeedMapping, kind: type[_Run]) -> _Run:
        """One that is partly taken must not grow, or it would hold its rows for as long as more came."""
        joins = len(self._runs) > bool(self._taken) and self._runs[-1][0] is mapping
        if not (joins and isinstance(run := self._runs[-1][1], kind)):
            self._runs.append((mapping, run := kind()))
        return run

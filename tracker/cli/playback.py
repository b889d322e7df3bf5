"""`trackerd replay --broker`: files as a live feed."""

import asyncio
import logging
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

from tracker.bus.address import Address
from tracker.bus.clients import connect, publish_when_due
from tracker.config.build import build_model
from tracker.config.schema import Config
from tracker.errors import TrackerError
from tracker.ingest.files import Letter
from tracker.ingest.scans import ScanInbox
from tracker.pipeline import ROWS_AT_ONCE, format_counts, inbox_of, topics_of
from tracker.publish.encoding import ENCODERS
from tracker.sources import Sources
from tracker.topics import Message

log = logging.getLogger(__name__)

_LONGEST_WAIT = 3600.0
"""Seconds. A longer one is more likely a bad stamp than a silence, and is left out."""


def run_playback(config: Config, paths: Sequence[Path], broker: str, speed: float) -> None:
    playback, address = _Playback(config, paths), Address.parse(broker, config.service)
    messages: Iterable[tuple[float, Message]] = playback.messages()
    if config.feed and config.feed.sort:
        messages = sorted(messages, key=itemgetter(0))

    async def publish() -> None:
        async with connect(address) as client:
            await publish_when_due(client, _scheduled(messages, speed))

    asyncio.run(publish())
    refused = playback.sources.noted
    if not playback.published:
        raise playback.sources.nothing_usable(format_counts(refused))
    log.info("%s", format_counts({"published": playback.published, **refused}))


class _Playback:
    """A captured message goes out as it came, on its own topic. Any other row is mapped, and goes to `obs`."""

    def __init__(self, config: Config, paths: Sequence[Path]) -> None:
        self._config, self._topics, self._inbox = config, topics_of(config), inbox_of(build_model(config))
        if self._topics.is_feed(self._topics.observations):
            raise TrackerError(f"--broker publishes on {self._topics.observations}, which feed.topics has taken")
        self.sources, self.published = Sources(self._inbox, paths), 0

    def messages(self) -> Iterator[tuple[float, Message]]:
        """Each with its time in the recording, or NaN."""
        for item in self.sources.items():
            if isinstance(item, Letter) and (capture := item.capture):
                if not capture.topic or {"+", "#", "\0"} & {*capture.topic} or len(capture.topic.encode()) > 65535:
                    self.sources.show("unreadable", f"{capture.topic!r:.60} is no topic", item.envelope.source)
                    continue
                self.published += 1
                yield capture.received or math.nan, Message(capture.topic, capture.payload, 1, capture.retained)
            else:
                self._inbox.add(item)
                yield from self._observations()
        self._inbox.finish()
        yield from self._observations()

    def _observations(self) -> Iterator[tuple[float, Message]]:
        if isinstance(self._inbox, ScanInbox):
            yield from self._scans(self._inbox)
        while len(self._inbox):
            mapped, rows = self._inbox.take(ROWS_AT_ONCE)
            for passed in self._inbox.take_passed():
                self.sources.show(*passed)
            for row in range(mapped.count):
                if row in mapped.faults:
                    self.sources.show(*mapped.faults[row], rows.envelope(row).source)
                    continue
                observation = mapped.observation(row)
                yield observation["t"], self._message(self._inbox.as_sent(observation))

    def _scans(self, inbox: ScanInbox) -> Iterator[tuple[float, Message]]:
        while scan := inbox.take_scan():
            look, detections = scan.mapped()
            if look.faults:
                self.sources.show(*look.faults[0], scan.source)
                continue
            self.sources.show_faults(detections, scan.detections)
            yield look.columns["t"][0], self._message(inbox.scan_as_sent(look, detections))

    def _message(self, sent: dict[str, Any]) -> Message:
        self.published += 1
        return Message(self._topics.observations, ENCODERS[self._config.output.format](sent), 1)


def _scheduled(messages: Iterable[tuple[float, Message]], speed: float) -> Iterator[tuple[float, Message]]:
    """With the time when each is due. What is behind the newest goes at once, as all does at a speed of 0."""
    due, newest, before = time.time(), math.nan, math.nan
    for t, message in messages:
        wait = (t - newest) / speed if speed else 0.0
        # A leap counts once a second stamp bears it out, so that one bad stamp does not end the pacing.
        if math.isnan(newest) or (abs(wait) > _LONGEST_WAIT and abs(t - before) < _LONGEST_WAIT * speed):
            newest = t
        elif 0 < wait <= _LONGEST_WAIT:
            due, newest = due + wait, t
        before = t
        yield due, message

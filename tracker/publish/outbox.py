"""The daemon's outgoing messages, each kind in a queue with a bound of its own."""

import itertools
import logging
from collections import deque
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from engine.readings import Outcome
from tracker.pipeline import Pipeline, Refusal
from tracker.publish.encoding import ENCODERS, encode_each
from tracker.publish.home_assistant import Entities
from tracker.topics import Message

log = logging.getLogger(__name__)

MOST_EVENTS = 10_000
"""Unconfirmed, beyond which no more messages are taken."""
_REJECTION_BURST, _REJECTIONS_A_SECOND = 50, 5


class Outbox:
    """Encodes as late as it can, so that what is merged away costs little."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self._topics = pipeline, pipeline.topics
        self._unconfirmed: deque[int] = deque()
        """For each message that is out at QoS 1, its event's `seq`, or 0."""
        self._sent = 0
        self.renumbered: dict[int, int] = {}
        """By an event's `seq`, the one to publish in its place."""
        self._notices: dict[str, Message] = {}
        self.entities = Entities()
        self._rejections: deque[Message] = deque(maxlen=1000)
        # One allowance for each outcome, so that a flood of duplicates hides no other fault.
        self._allowances: dict[Outcome, tuple[float, float]] = {}

    def __len__(self) -> int:
        waiting = len(self.pipeline.roster.events) + len(self.pipeline.posteriors.backlog)
        return len(self._notices) + len(self._rejections) + len(self.entities) + waiting

    def start_over(self) -> None:
        """On a new connection. What went out last may not have arrived, and what was retained may be gone."""
        self._unconfirmed.clear()
        self._sent = 0
        self._notices.clear()
        self.announce_all()

    def announce_all(self) -> None:
        self.announce_model()
        self.entities.configure(self.pipeline.config, self.pipeline.tracking.named, self.pipeline.roster.present)
        self.pipeline.posteriors.backlog.refresh(self.pipeline.roster.tracked())

    def announce_instance(self, name: str) -> None:
        self.notify(Message(self._topics.instance, name.encode(), qos=1))

    def notify(self, message: Message) -> None:
        """At QoS 1. It replaces one that still waits on its topic."""
        self._notices[message.topic] = message

    @property
    def unanswered_notices(self) -> int:
        return len(self._notices) + self._unconfirmed.count(0)

    def confirm(self, count: int) -> None:
        """The broker has acknowledged so many more messages, in the order sent."""
        for _ in range(count):
            self.renumbered.pop(seq := self._unconfirmed.popleft(), None)
            self.pipeline.roster.confirm(seq)
        if not self._unconfirmed:
            self.entities.settle()

    def announce_model(self) -> None:
        payload = self._encode(asdict(self.pipeline.tracking.parameters))
        self.notify(Message(self._topics.model, payload, qos=1, retain=True))

    def announce_status(self, *, online: bool) -> None:
        self.notify(self._topics.status_message(online=online))

    def reject(self, refusal: Refusal, now: float) -> None:
        first = refusal.outcome not in self._allowances
        left, then = self._allowances.get(refusal.outcome, (_REJECTION_BURST, now))
        left = min(_REJECTION_BURST, left + max(now - then, 0) * _REJECTIONS_A_SECOND)
        self._allowances[refusal.outcome] = left - (left >= 1), now
        if first:
            log.info("refused an input, see %s for any more like it: %s", self._topics.rejected, refusal.reason)
        if left >= 1:
            notice = {"outcome": refusal.outcome.name.lower(), "reason": refusal.reason, "topic": refusal.source}
            target = {"id": refusal.id} if refusal.id else {}
            payload = self._encode(notice | target | {"counts": self.pipeline.counts()})
            self._rejections.append(Message(self._topics.rejected, payload))

    def take(self, most_posteriors: int, most_acknowledged: int, now: float) -> list[Message]:
        """The next messages to send, of which at most `most_acknowledged` are at QoS 1."""
        topics, roster, most_unconfirmed = (
            self._topics,
            self.pipeline.roster,
            len(self._unconfirmed) + most_acknowledged,
        )
        messages = [self._notices.pop(topic) for topic in list(self._notices)[:most_acknowledged]]
        self._unconfirmed += [0] * len(messages)
        first = max(self._sent - roster.confirmed, 0)
        for event in itertools.islice(roster.events, first, first + most_acknowledged - len(messages)):
            # The event's acknowledgement vouches for what was sent before it.
            if event["event"] == "ended" and event["id"] not in roster.present:
                messages.append(Message(topics.posterior(event["id"]), b"", 0, True))
                self.entities.end(event["id"])
            self._sent = event["seq"]
            payload = self._encode(event | {"seq": self.renumbered.get(self._sent, self._sent)})
            messages.append(Message(topics.event(event["id"]), payload, qos=1))
            self._unconfirmed.append(self._sent)
        messages += self._rejections
        self._rejections.clear()
        if posteriors := self.pipeline.posteriors.take(most_posteriors, now):
            payloads = encode_each(posteriors, self.pipeline.config.output.format)
            addressed = zip(map(topics.posterior, posteriors["id"]), payloads, strict=True)
            messages += [Message(topic, payload, 0, True) for topic, payload in addressed]
            self.entities.follow(posteriors["id"], payloads)
        states = self.entities.take(most_unconfirmed - len(self._unconfirmed))
        self._unconfirmed += [0] * len(states)
        return messages + states

    @property
    def _encode(self) -> Callable[[Any], bytes]:
        return ENCODERS[self.pipeline.config.output.format]

"""The daemon's outgoing messages, each kind in a queue with a bound of its own."""

import logging
from collections import deque
from dataclasses import asdict

from engine.readings import Outcome
from tracker.pipeline import Pipeline, Refusal
from tracker.publish.encoding import ENCODERS
from tracker.topics import Message

log = logging.getLogger(__name__)

_REJECTION_BURST, _REJECTIONS_A_SECOND = 50, 5


class Outbox:
    """Encodes as late as it can, so that what is merged away costs little."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._topics = pipeline, pipeline.topics
        self._encode = ENCODERS[pipeline.config.output.format]
        self._retained: dict[str, Message] = {}
        self._rejections: deque[Message] = deque(maxlen=1000)
        # One allowance for each outcome, so that a flood of duplicates hides no other fault.
        self._allowances: dict[Outcome, tuple[float, float]] = {}

    def __len__(self) -> int:
        return len(self._retained) + len(self._rejections) + len(self._pipeline.events) + len(self._pipeline.backlog)

    def announce_model(self) -> None:
        payload = self._encode(asdict(self._pipeline.tracking.parameters))
        self._retained[self._topics.model] = Message(self._topics.model, payload, qos=1, retain=True)

    def announce_status(self, *, online: bool) -> None:
        self._retained[self._topics.status] = self._topics.status_message(online=online)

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
            payload = self._encode(notice | target | {"counts": self._pipeline.counts()})
            self._rejections.append(Message(self._topics.rejected, payload))

    def take(self, most_posteriors: int, most_acknowledged: int) -> list[Message]:
        """The next messages to send, of which at most `most_acknowledged` are at QoS 1."""
        messages = [self._retained.pop(topic) for topic in list(self._retained)[:most_acknowledged]]
        events = self._pipeline.events
        for _ in range(min(len(events), most_acknowledged - len(messages))):
            event = events.popleft()
            messages.append(Message(self._topics.event(event["id"]), self._encode(event), qos=1))
        messages += self._rejections
        self._rejections.clear()
        return messages + [
            Message(self._topics.posterior(posterior["id"]), self._encode(posterior), 0, True)
            for posterior in self._pipeline.take_posteriors(most_posteriors)
        ]

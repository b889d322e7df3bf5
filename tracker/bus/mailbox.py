"""Where a tracker's results wait for a subscriber that may be slower than they come."""

import math
from collections import OrderedDict
from collections.abc import Callable

from tracker.topics import Message

_UNMERGED, _MOST_EVENTS, _MOST_BYTES, _OVERHEAD = 20_000, 10_000, 2**28, 400
_STALE_SECONDS = 2.0
_REMEMBERED = 65_535
"""As many events as a broker can have in flight, and so send again."""


class Mailbox:
    """First in, first out. A posterior gives way to a newer one of its target if it has waited long, or many wait.

    With `unacknowledged` events, the broker's own limit on those in flight bounds their number.
    """

    def __init__(self, is_event: Callable[[str], bool], *, unacknowledged: bool) -> None:
        self._is_event, self._most_events = is_event, math.inf if unacknowledged else _MOST_EVENTS
        self._waiting = OrderedDict[int, tuple[Message, float]]()
        self._newest: dict[str, int] = {}
        self._heard = OrderedDict[int, None]()
        self._count = self._events = self._bytes = 0

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def fullness(self) -> float:
        """At 1, no more should be put in."""
        return max(self._events / self._most_events, self._bytes / _MOST_BYTES)

    @property
    def done(self) -> int:
        """How many were put in before the first that still waits."""
        return next(iter(self._waiting), self._count + 1) - 1

    def put(self, message: Message, now: float) -> None:
        self._count += 1
        is_event = self._is_event(message.topic)
        if not is_event and len(self._waiting) >= _UNMERGED and message.topic in self._newest:
            self._remove(self._newest[message.topic])
        # An empty payload only clears what was retained. The tracker retains no event.
        if not message.payload or (is_event and (message.retain or self._is_repeat(message.payload))):
            return
        self._waiting[self._count] = message, now
        self._events, self._bytes = self._events + is_event, self._bytes + _size(message)
        if not is_event:
            self._newest[message.topic] = self._count

    def take(self, now: float) -> Message:
        while True:
            number, (message, arrival) = next(iter(self._waiting.items()))
            superseded = self._newest.get(message.topic, number) != number
            self._remove(number)
            if not (superseded and now > arrival + _STALE_SECONDS):
                return message

    def _remove(self, number: int) -> None:
        message, _ = self._waiting.pop(number)
        if self._newest.get(message.topic) == number:
            del self._newest[message.topic]
        self._events, self._bytes = self._events - self._is_event(message.topic), self._bytes - _size(message)

    def _is_repeat(self, event: bytes) -> bool:
        """By all of it, since `seq` starts over with a new state directory."""
        if (mark := hash(event)) in self._heard:
            return True
        self._heard[mark] = None
        if len(self._heard) > _REMEMBERED:
            self._heard.popitem(last=False)
        return False


def _size(message: Message) -> int:
    return _OVERHEAD + len(message.topic) + len(message.payload)

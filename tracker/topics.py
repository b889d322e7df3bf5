"""A tracker's MQTT topics, and the messages that travel on them."""

import re
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import unquote

from paho.mqtt.matcher import MQTTMatcher

_UNSAFE = re.compile(r"[^A-Za-z0-9_-]+")
_ROOT = "tracker/"
_OBSERVATIONS = re.compile(_ROOT + r"[^/]+/obs(?:/|$)")


class Message(NamedTuple):
    topic: str
    payload: bytes
    qos: int = 0
    retain: bool = False


def escape(id: str) -> str:
    """Percent-encode all but letters, digits, - and _, so that an id is one topic level and never a wildcard."""
    return _UNSAFE.sub(_percent_encoded, id)


def _percent_encoded(run: re.Match[str]) -> str:
    return "%" + run[0].encode().hex("%").upper()


def covers(wide: str, narrow: str) -> bool:
    """Whether all that one filter matches is matched by another."""
    matcher = MQTTMatcher()
    matcher[wide] = True
    # A # is as good as a level more than `wide` has, which only its own # matches.
    return any(matcher.iter_match(narrow)) and any(matcher.iter_match(narrow.replace("#", "#/#")))


def widest(filters: Sequence[str]) -> list[str]:
    """Those that no other covers. A broker may deliver a message once for each subscription that it matches."""
    distinct = dict.fromkeys(filters)
    return [each for each in distinct if not any(covers(other, each) for other in distinct if other != each)]


class Topics:
    """`feed` holds the filters of a foreign feed's topics."""

    def __init__(self, name: str, feed: Sequence[str] = ()) -> None:
        self._root = root = f"{_ROOT}{name}/"
        self.observations, self.model, self.rejected = root + "obs", root + "model", root + "rejected"
        self.status, self.instance = root + "status", root + "instance"
        self._feed, self._has_feed = MQTTMatcher(), bool(feed)
        for each in feed:
            self._feed[each] = each
        self.inputs = widest([self.observations + "/#", *feed])
        self.all_posteriors, self.all_events = root + "posterior/+", root + "event/+"

    def posterior(self, id: str) -> str:
        return f"{self._root}posterior/{escape(id)}"

    def event(self, id: str) -> str:
        return f"{self._root}event/{escape(id)}"

    def home_assistant(self, id: str, part: str) -> str:
        return f"{self._root}home_assistant/{escape(id)}/{part}"

    def is_event(self, topic: str) -> bool:
        return topic.startswith(self.all_events[:-1])

    def is_input(self, topic: str) -> bool:
        return self._is_observations(topic) or self.is_feed(topic)

    def is_feed(self, topic: str) -> bool:
        """Trackers' topics count only where a filter names them, and this one's results never: nothing can loop."""
        filters = self._feed.iter_match(topic)
        if topic.startswith(self._root):
            return self._is_observations(topic) and any(map(self._is_observations, filters))
        return any(each.startswith(_ROOT) or not topic.startswith(_ROOT) for each in filters)

    def holds_observations(self, topic: str) -> bool:
        """Whether its messages have the tracker's own shape. In a recording they may have been for another name."""
        return bool(_OBSERVATIONS.match(topic)) and not (self._has_feed and self.is_feed(topic))

    def _is_observations(self, topic: str) -> bool:
        return (topic + "/").startswith(self.observations + "/")

    def id_in(self, topic: str) -> str | None:
        """The id of `obs/<id>`."""
        return unquote(levels[3]) or None if len(levels := topic.split("/", 3)) > 3 else None

    def status_message(self, *, online: bool) -> Message:
        return Message(self.status, b"online" if online else b"offline", qos=1, retain=True)

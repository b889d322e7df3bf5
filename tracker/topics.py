"""A tracker's MQTT topics, and the messages that travel on them."""

import re
from typing import NamedTuple
from urllib.parse import unquote

_UNSAFE = re.compile(r"[^A-Za-z0-9_-]+")


class Message(NamedTuple):
    topic: str
    payload: bytes
    qos: int = 0
    retain: bool = False


def escape(id: str) -> str:
    """Percent-encode all but letters, digits, - and _, so that an id is one topic level and never a wildcard."""
    return _UNSAFE.sub(lambda run: "%" + run[0].encode().hex("%").upper(), id)


class Topics:
    def __init__(self, name: str) -> None:
        self._root = root = f"tracker/{name}/"
        self.observations, self.model, self.rejected = root + "obs", root + "model", root + "rejected"
        self.status, self.instance = root + "status", root + "instance"
        self.inputs = [self.observations + "/#"]
        self.all_posteriors = root + "posterior/+"

    def posterior(self, id: str) -> str:
        return f"{self._root}posterior/{escape(id)}"

    def event(self, id: str) -> str:
        return f"{self._root}event/{escape(id)}"

    def is_input(self, topic: str) -> bool:
        return (topic + "/").startswith(self.observations + "/")

    def id_in(self, topic: str) -> str | None:
        """The id of `obs/<id>`."""
        return unquote(topic[len(self.observations) + 1 :]) or None

    def status_message(self, *, online: bool) -> Message:
        return Message(self.status, b"online" if online else b"offline", qos=1, retain=True)

"""MQTT messages in a file: the tracker's own format, and lines as mosquitto_sub prints them."""

import re
from contextlib import suppress
from typing import Literal, NamedTuple

import msgspec
from pydantic_core import from_json

from tracker.ingest.fields import read_time

CAPTURE_KEY = "trackerd_capture"

_JSON_BEGINS = re.compile(r' (?=\{\s*["}]|\[\s*[{\]])')


class Capture(NamedTuple):
    topic: str
    payload: bytes
    received: float | None = None
    retained: bool = False

    @property
    def arrival(self) -> float | None:
        """A retained message may be of any age, so its arrival says nothing of its time."""
        return None if self.retained else self.received


class _Line(msgspec.Struct, omit_defaults=True):
    """Each line has the version, so that files can be cut and joined."""

    trackerd_capture: Literal[1]
    received: float | None
    topic: str
    retained: bool
    payload: str = ""
    payload_base64: bytes = b""


_DECODER = msgspec.json.Decoder(_Line)


def write_capture(capture: Capture) -> bytes:
    line = _Line(1, capture.received, capture.topic, capture.retained)
    try:
        line.payload = capture.payload.decode()
    except UnicodeDecodeError:
        line.payload_base64 = capture.payload
    return msgspec.json.encode(line) + b"\n"


def read_capture(text: str) -> Capture:
    try:
        line = _DECODER.decode(text.encode(errors="surrogateescape"))
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"not a captured message of version 1: {error}") from None
    return Capture(line.topic, line.payload_base64 or line.payload.encode(), line.received, line.retained)


def read_printed(text: str) -> Capture:
    """`[time] topic payload`. A topic may hold spaces, so the payload begins where JSON does, or else at the last."""
    first, _, rest = text.partition(" ")
    received = None
    with suppress(ValueError):
        if " " in rest:
            received, text = read_time(float(first) if first.replace(".", "").isdigit() else first), rest
    cut = found.start() if (found := _JSON_BEGINS.search(text)) else text.rfind(" ")
    if cut <= 0:
        raise ValueError("expected a topic and a payload, with a space between")
    payload = text[cut + 1 :].encode(errors="surrogateescape")
    topic = text[:cut].encode(errors="surrogateescape").decode(errors="replace")
    return Capture(topic, b"" if payload == b"(null)" else payload, received)


def is_printed(text: str) -> bool:
    with suppress(ValueError):
        capture = read_printed(text)
        return not capture.topic.endswith((",", ";", ":")) and isinstance(from_json(capture.payload), dict | list)
    return False

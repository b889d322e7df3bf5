"""Listed targets as Home Assistant's entities, through its MQTT discovery.

Their states have topics of their own, in text and JSON. So no template is needed, and the output's format is free.
"""

import itertools
import logging
from collections.abc import Callable, Container, Iterable
from typing import Any

from tracker.config.home_assistant import HomeAssistant
from tracker.config.named import NamedModel
from tracker.config.schema import Config
from tracker.ingest.messages import decode
from tracker.publish.encoding import ENCODERS
from tracker.topics import Message, Topics, escape

log = logging.getLogger(__name__)

_AVAILABILITY = "availability"
_UNKNOWN, _LONGEST_STATE = "None", 255
"""Home Assistant's word for a state that is not known, and its limit."""
_NONE = HomeAssistant(targets=[])
_json = ENCODERS["json"]


class Entities:
    """What the broker should retain for Home Assistant, and which of that has yet to be sent."""

    def __init__(self) -> None:
        self._section = _NONE
        self._topics = Topics("")
        self._listed, self._parts = set[str](), list[str]()
        self._retained: dict[str, bytes] = {}
        self._waiting: dict[str, bytes] = {}
        self._owned, self._unlisted = set[str](), set[str]()
        self._remember: Callable[[list[str]], None] = lambda _: None

    def __len__(self) -> int:
        return len(self._waiting)

    def inherit(self, topics: Iterable[str], remember: Callable[[list[str]], None]) -> None:
        """The topics that an earlier run may have left retained, and what to tell of them for the next."""
        self._owned, self._remember = set(topics), remember

    def configure(self, config: Config, named: NamedModel, present: Container[str]) -> None:
        """On a new connection or config. The states of the `present` follow with their posteriors."""
        before, self._section, self._topics = self._section, config.home_assistant or _NONE, Topics(config.name)
        offers = {"position": named.geodetic, "zone": bool(config.zones), "state": not named.models}
        self._parts = [part for part, offered in offers.items() if offered]
        if self._section.targets and self._section != before and not self._parts:
            log.warning("[home_assistant] has nothing to show: that takes lat and lon, zones, or rooms")
        ids = self._section.targets if self._parts else []
        self._listed = set(ids)
        self._retained = dict(self._discovery(config, id, part) for id in ids for part in self._parts)
        states = (self._topics.home_assistant(id, part) for id in ids for part in (*self._parts, _AVAILABILITY))
        wanted, known = {*self._retained, *states}, self._owned | self._unlisted
        if wanted - known:
            self._remember(sorted(known | wanted))
        self._owned, self._unlisted = wanted, known - wanted
        # Entities go before their states do, which they would complain of.
        leaving = sorted(self._unlisted, key=lambda topic: (not topic.endswith("/config"), topic))
        self._waiting = dict.fromkeys(leaving, b"") | self._retained
        for id in ids:
            if id not in present:
                self.end(id)

    def resend(self) -> None:
        self._waiting |= self._retained

    def follow(self, ids: list[str], posteriors: list[bytes]) -> None:
        """Posteriors as they are published."""
        if self._listed and not self._listed.isdisjoint(ids):
            for id, payload in {
                id: each for id, each in zip(ids, posteriors, strict=True) if id in self._listed
            }.items():
                posterior = decode(payload)
                # Automations act on a change of zone, so a stale fix gives it only its first value.
                held = posterior.get("stale") and self._retained.get(self._topics.home_assistant(id, "zone"))
                for part in self._parts:
                    if not (held and part == "zone"):
                        self._set(id, part, self._describe(part, posterior))
                self._set(id, _AVAILABILITY, b"online")

    def end(self, id: str) -> None:
        if id in self._listed:
            self._set(id, _AVAILABILITY, b"offline")
            for part in self._parts:
                self._set(id, part, b"")

    def take(self, most: int) -> list[Message]:
        topics = list(itertools.islice(self._waiting, most))
        return [Message(topic, self._waiting.pop(topic), qos=1, retain=True) for topic in topics]

    def settle(self) -> None:
        """The broker has all that was taken."""
        if self._unlisted and self._unlisted.isdisjoint(self._waiting):
            self._unlisted = set()
            self._remember(sorted(self._owned))

    def _set(self, id: str, part: str, payload: bytes) -> None:
        if self._retained.get(topic := self._topics.home_assistant(id, part)) != payload:
            self._retained[topic] = self._waiting[topic] = payload

    def _describe(self, part: str, posterior: dict[str, Any]) -> bytes:
        if part == "position":
            mean = posterior["mean"]
            place = {"latitude": mean["lat"], "longitude": mean["lon"], "gps_accuracy": posterior["r95"]}
            more = {"altitude": mean.get("alt"), "speed": mean.get("speed"), "course": mean.get("course")}
            more |= {key: posterior.get(key) for key in ("t", "status", "stale")}
            return _json(place | {key: value for key, value in more.items() if value is not None})
        if part == "zone":
            text = posterior.get("zone", self._section.away)
        else:
            # A tag that no receiver hears is in no room, whereas a phone is silent for hours where it lies.
            text = self._section.away if posterior["status"] == "lost" else posterior.get("state", _UNKNOWN)
        return str(text)[:_LONGEST_STATE].encode()

    def _discovery(self, config: Config, id: str, part: str) -> tuple[str, bytes]:
        device, topic = f"trackerd/{config.name}/{escape(id)}", self._topics.home_assistant(id, part)
        entity: dict[str, Any] = {
            "unique_id": f"{device}/{part}",
            "device": {"identifiers": [device], "name": id, "manufacturer": "trackerd", "model": config.name},
            "origin": {"name": "trackerd"},
            "availability": [{"topic": self._topics.status}, {"topic": self._topics.home_assistant(id, _AVAILABILITY)}],
            "availability_mode": "all",
        }
        if part == "position":
            # With no name of its own it takes the device's. A state_topic would override the coordinates.
            component, own = "device_tracker", {"name": None, "json_attributes_topic": topic, "source_type": "gps"}
        else:
            name = "Room" if part == "state" and config.rooms else part.title()
            component, own = "sensor", {"name": name, "state_topic": topic, "icon": "mdi:map-marker-radius"}
        # Only letters, digits, - and _ may stand here, so _ is what escapes.
        level = escape(id).replace("_", "%5F").replace("%", "_")
        address = f"{self._section.discovery_prefix}/{component}/trackerd-{config.name}/{level}-{part}/config"
        return address, _json(entity | own)

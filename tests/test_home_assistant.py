import asyncio
import json
import re
import signal
import time
from contextlib import asynccontextmanager

import pytest

from tests.service import daemon, logged, service, until, variant
from tests.support import config, strict_json
from tracker import ConfigError
from tracker.bus.clients import connect
from tracker.config.build import build_model
from tracker.config.load import load_config
from tracker.publish.home_assistant import Entities

DISCOVERY = re.compile(r"homeassistant/(device_tracker|sensor)/[A-Za-z0-9_-]+/[A-Za-z0-9_-]+/config")
HOSTILE = ["a b", "a_b", "a_20b", "a%20b", "a/b", "#", "+", "~", "é", "{{ 7 * 7 }}", "<b>", "=1+1", "a", "a-zone", "\0"]


class Home(dict):
    """What a subscriber to all that concerns Home Assistant holds, and how often it has heard each discovery."""

    def __init__(self, mqtt):
        self.mqtt, self.discoveries = mqtt, 0

    async def listen(self):
        async for message in self.mqtt.messages:
            self.discoveries += message.topic.value.endswith("/config")
            self[message.topic.value] = message.payload
            if not message.payload:
                del self[message.topic.value]

    def entities(self):
        configs = (strict_json(payload) for topic, payload in self.items() if DISCOVERY.fullmatch(topic))
        return {each["device"]["name"]: each for each in configs}

    def is_available(self, id):
        entity = self.entities().get(id)
        return entity and all(self.get(each["topic"]) == b"online" for each in entity["availability"])


@asynccontextmanager
async def home_at(broker):
    async with connect(broker) as mqtt:
        await mqtt.subscribe(
            [("homeassistant/+/+/+/config", 0), ("tracker/+/home_assistant/#", 0), ("tracker/+/status", 0)]
        )
        listening = asyncio.create_task((home := Home(mqtt)).listen())
        try:
            yield home
        finally:
            listening.cancel()


def configured(name, ids, **changes):
    loaded, entities = config(name, home_assistant={"targets": ids}, **changes), Entities()
    entities.configure(loaded, build_model(loaded), present=())
    return entities


def taken(entities):
    return {message.topic: message.payload for message in entities.take(1000)}


async def test_listed_targets_are_announced_followed_and_removed(mosquitto, tmp_path):
    broker = mosquitto.start()

    def listing(*ids):
        section = f"[home_assistant]\ntargets = {json.dumps(ids)}\n" * bool(ids)
        return variant(tmp_path, "ships", f'[output]\nformat = "msgpack"\n{section}')

    async with service(broker, listing("a/b", 7, "kept"), "--no-learning") as (process, user), home_at(broker) as home:
        await user.send([{"id": id, "t": 1, "lat": 60.0, "lon": 25.0} for id in ("a/b", "kept", "stranger")])
        await until(lambda: home.is_available("a/b") and home.is_available("kept"))
        assert (home.entities().keys(), home.is_available("7")) == ({"a/b", "7", "kept"}, False)
        assert "stranger" not in str(home)
        entity = home.entities()["a/b"]
        place = strict_json(home[entity["json_attributes_topic"]])
        assert (place["latitude"], place["longitude"]) == pytest.approx((60, 25))
        assert place["gps_accuracy"] > 1
        assert "state_topic" not in entity

        await home.mqtt.publish("homeassistant/status", "online")
        await until(lambda: home.discoveries == 6)

        listing(7, "kept")
        process.send_signal(signal.SIGHUP)
        await until(lambda: "a%2Fb" not in str(home))
        assert home.entities().keys() == {"7", "kept"}

        mosquitto.stop()
        async with home_at(mosquitto.start()) as home:
            await until(lambda: home.is_available("kept") and "7" in home.entities())

    async with home_at(broker) as home, daemon(listing(), "--broker", broker, "--no-learning") as process:
        await until(home.entities)
        await logged(process, "online at")
        await until(lambda: [*home] == ["tracker/ships/status"])


async def test_a_tags_room_reaches_its_sensor_and_outlasts_a_restart(broker, tmp_path):
    path = variant(tmp_path, "rooms", '[home_assistant]\ntargets = "tag:1"')
    start = time.time()
    async with home_at(broker) as home:
        for first, room in (0, "lounge"), (100, "office"):
            async with service(broker, path, "--no-learning") as (_, user):
                await until(home.entities)
                entity = home.entities()["tag:1"]
                assert (entity["name"], home.get(entity["state_topic"])) == ("Room", b"lounge" if first else None)
                await user.send(
                    [{"id": "tag:1", "t": start + first + t, "sensor": room, "rssi": -60} for t in range(30)]
                )
                await until(lambda topic=entity["state_topic"], room=room: home.get(topic) == room.encode())
                assert home.is_available("tag:1")


def test_hostile_ids_give_valid_and_distinct_topics_and_no_template():
    sent = taken(configured("ships", HOSTILE, zones={"quay": {"lat": 60.0, "lon": 25.0, "radius": 50.0}}))
    entities = [strict_json(payload) for topic, payload in sent.items() if DISCOVERY.fullmatch(topic)]
    assert sorted(each["device"]["name"] for each in entities) == sorted(2 * HOSTILE)
    assert len({each["unique_id"] for each in entities}) == 2 * len(HOSTILE)
    assert len({each.get("state_topic") or each["json_attributes_topic"] for each in entities}) == 2 * len(HOSTILE)
    assert not [topic for topic in sent if re.search(r"[^\w/%-]", topic, re.ASCII)]
    assert not [key for each in entities for key in each if "template" in key]


def test_a_room_is_sent_when_it_changes_and_cleared_when_its_target_ends():
    entities, root = configured("rooms", ["tag"]), "tracker/rooms/home_assistant/tag/"
    [entity] = (strict_json(payload) for topic, payload in taken(entities).items() if DISCOVERY.fullmatch(topic))
    assert (entity["name"], entity["state_topic"]) == ("Room", root + "state")

    def after(**posterior):
        entities.follow(["other", "tag"], [b"{}", json.dumps({"status": "tracking"} | posterior).encode()])
        return {topic.removeprefix(root): payload for topic, payload in taken(entities).items()}

    assert after() == {"state": b"None", "availability": b"online"}
    assert [after(state="kitchen"), after(state="kitchen")] == [{"state": b"kitchen"}, {}]
    assert after(state="kitchen", status="lost") == {"state": b"not_home"}
    entities.end("tag")
    assert taken(entities) == {root + "availability": b"offline", root + "state": b""}


def test_a_zone_stays_text_within_home_assistants_limit():
    entities = configured("plane", ["a"], zones={"quay": {"x": 0.0, "y": 0.0, "radius": 5.0}})
    for given, shown in ({"zone": "{{ 1 }}"}, b"{{ 1 }}"), ({}, b"not_home"), ({"zone": "é" * 256}, "é".encode() * 255):
        entities.follow(["a"], [json.dumps(given).encode()])
        assert taken(entities)["tracker/plane/home_assistant/a/zone"] == shown


def test_a_removal_is_remembered_until_the_broker_has_it():
    loaded, entities, notes = config("rooms"), Entities(), []
    entities.inherit(["old/config"], notes.append)
    for _ in "a connection that is lost", "the next":
        entities.configure(loaded, build_model(loaded), present=())
        entities.settle()
        assert (taken(entities), notes) == ({"old/config": b""}, [])
    entities.settle()
    assert notes == [[]]


def test_a_model_with_nothing_to_show_says_so(caplog):
    assert not taken(configured("plane", ["a"]))
    assert "nothing to show" in caplog.text


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ("", "targets: this key is required"),
        ('targets = [""]', "id is missing"),
        ("targets = [1.5]", "id must be a string or an integer"),
        ('targets = "a"\ndiscovery_prefix = "home/#"', "no wildcard"),
    ],
)
def test_a_bad_section_is_named(tmp_path, keys, complaint):
    with pytest.raises(ConfigError, match=complaint):
        load_config(variant(tmp_path, "rooms", f"[home_assistant]\n{keys}"))


def test_a_stale_fix_gives_the_zone_its_first_value_and_never_changes_it():
    entities, shown = configured("ships", ["a"], zones={"home": {"lat": 1, "lon": 2, "radius": 50}}), []
    for more in {"stale": True, "zone": "home"}, {}, {"stale": True, "zone": "home"}, {"zone": "home"}:
        posterior = {"status": "tracking", "mean": {"lat": 1, "lon": 2}, "r95": 5} | more
        entities.follow(["a"], [json.dumps(posterior).encode()])
        shown.append([each.payload for each in entities.take(99) if each.topic.endswith("/zone")])
    assert shown == [[b"home"], [b"not_home"], [], [b"home"]]

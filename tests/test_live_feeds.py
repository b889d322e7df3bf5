"""Foreign feeds through a broker."""

import asyncio
import json
import re
import signal
import time
import tomllib

import pytest

from tests.service import fetch, logged, service, until, variant
from tests.support import example, free_port
from tracker import TrackerError
from tracker.bus.clients import connect

FIX = {"tst": 1767225600, "lat": 52.5, "lon": 13.4}


async def counters(port, total):
    async with asyncio.timeout(120):
        while True:
            found = re.findall(r'observations_total{outcome="(\w+)".*} (\S+)', (await fetch(port, "metrics"))[1])
            counts = {name: int(float(count)) for name, count in found if float(count)}
            if sum(counts.values()) >= total:
                return counts
            await asyncio.sleep(0.1)


async def test_the_hsl_messages_on_their_own_topics(mosquitto, recordings, command, tmp_path):
    address, port = mosquitto.start(), free_port()
    messages, config = recordings / "hsl_hfp_v1_5000.txt", tmp_path / "hsl.toml"
    command("init", messages, "-o", config)
    expected = command("replay", config, messages, "--no-learning")
    async with service(address, config, "--http", port, "--no-learning") as (_, user):
        sent = await asyncio.to_thread(command, "replay", config, messages, "--broker", address, "--speed", 0)
        assert sent.counts == {"published": 5000}
        assert await counters(port, 5000) == expected.counts
        newest = [each for each in expected.lines if each["id"] == "0018/00640"][-1]
        await until(lambda: user.last("posterior/0018%2F00640")["n"] == newest["n"])
    assert (sum(expected.counts.values()), expected.counts["no_values"]) == (5000, 146)
    assert len({each["id"] for each in expected.lines}) == 1420


async def test_a_changed_feed_moves_the_subscriptions_and_nothing_loops(mosquitto, tmp_path):
    address, port = mosquitto.start(), free_port()

    def listen_to(topics):
        return variant(tmp_path, "walk", f'[feed]\ntopics = "{topics}"\nid = "topic[1]"\nvalues.x = "v"\n')

    async def send(user, *topics):
        for topic in topics:
            await user.mqtt.publish(topic, b'{"v": 1}', qos=1)
        await until(lambda: user.heard[f"posterior/{topics[-1][-1]}"])

    def journalled(topic):
        return any(topic.encode() in path.read_bytes() for path in (tmp_path / "state").glob("journal-*"))

    options = "--http", port, "--state-dir", tmp_path / "state"
    async with service(address, listen_to("#"), *options) as (process, user):
        await user.send({"id": "own", "x": 1})
        await send(user, "old/a")
        listen_to("new/+")
        process.send_signal(signal.SIGHUP)
        await logged(process, "listening to tracker/walk/obs/#, new/+")
        await user.send({"id": "own", "x": 2})
        await send(user, "old/b", "new/c")
        assert await counters(port, 4) == {"started": 3, "applied": 1}
        assert (journalled("old/a"), journalled("old/b")) == (True, False)
    async with service(address, listen_to("last/+"), *options) as (_, user):
        await send(user, "new/d", "last/e")
        assert await counters(port, 5) == {"started": 4, "applied": 1}
        assert not journalled("new/d")


async def test_a_steady_offset_is_logged_and_measured(broker):
    port = free_port()
    async with service(broker, example("walk"), "--http", port) as (process, user):
        complaint = asyncio.create_task(logged(process, "steadily"))
        while not complaint.done():
            await user.send({"id": "a", "t": time.time() - 4 * 3600, "x": 1})
            await asyncio.sleep(0.3)
        assert re.search(r"4 h behind .* feed.time_offset_seconds = 1440\d", await complaint)
        [offset] = re.findall(r"\ntrackerd_clock_offset_seconds\S* (\S+)", (await fetch(port, "metrics"))[1])
        assert float(offset) == pytest.approx(4 * 3600, abs=5)


async def test_replay_publishes_at_its_speed_what_the_daemon_would_read_alike(broker, command, tmp_path):
    config = variant(tmp_path, "walk", '[feed]\nunits = { t = "ms", x = "cm" }\n')
    (path := tmp_path / "fixes.csv").write_text("id,t,x\na,0,100\na,9e12,1\na,5000,?\na,6000,200\na,12000,300\n")
    arrivals = []
    async with connect(broker) as mqtt:
        await mqtt.subscribe("tracker/walk/obs", 1)
        sending = asyncio.create_task(
            asyncio.to_thread(command, "replay", config, path, "--broker", broker, "--speed", 10)
        )
        while len(arrivals) < 4:
            arrivals.append((json.loads((await anext(mqtt.messages)).payload), time.monotonic()))
    assert (await sending).counts == {"published": 4, "bad_value": 1}
    assert arrivals[-1][0] == pytest.approx({"id": "a", "t": 12000, "x": 300})
    assert 1.0 < arrivals[-1][1] - arrivals[0][1] < 6


async def test_init_listens_to_a_topic(broker, command):
    arguments = "init", "--topic", "fleet/+/gps", "--broker", broker, "--seconds", 1
    async with connect(broker) as mqtt:
        listening = asyncio.create_task(asyncio.to_thread(command, *arguments))
        while not listening.done():
            for van in 1, 2:
                await mqtt.publish(f"fleet/van{van}/gps", json.dumps({"pos": {"lat": 50 + van, "lng": "4.5"}}))
            await asyncio.sleep(0.05)
    found = tomllib.loads(listening.result().out)
    assert (found["name"], found["service"]) == ("fleet", {"broker": str(broker)})
    assert found["feed"] == {
        "topics": "fleet/+/gps",
        "id": "topic[1]",
        "t": "",
        "values": {"lat": "pos.lat", "lon": "pos.lng"},
    }


@pytest.mark.parametrize(
    ("topic", "retained", "feed"),
    [
        ("owntracks/#", {}, {"preset": "owntracks"}),
        (
            "owntracks/jo/+",
            {"owntracks/jo/a": {"_type": "lwt", "tst": 1}},
            {"preset": "owntracks", "topics": "owntracks/jo/+"},
        ),
        ("owntracks/#", {"owntracks/jo/a/event": {"_type": "transition"} | FIX}, {"preset": "owntracks"}),
        ("positions/#", {"positions/a": FIX}, {"preset": None, "t": "tst"}),
    ],
)
async def test_init_knows_a_quiet_feed_by_its_topic(broker, command, topic, retained, feed):
    async with connect(broker) as mqtt:
        for each, message in retained.items():
            await mqtt.publish(each, json.dumps(message), qos=1, retain=True)
    found = await asyncio.to_thread(command, "init", "--topic", topic, "--broker", broker, "--seconds", 1)
    assert {key: tomllib.loads(found.out)["feed"].get(key) for key in feed} == feed


async def test_init_does_not_guess_from_silence(broker, command):
    with pytest.raises(TrackerError, match="nothing arrived"):
        await asyncio.to_thread(command, "init", "--topic", "#", "--broker", broker, "--seconds", 0.1)

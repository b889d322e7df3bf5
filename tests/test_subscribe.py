import asyncio
import json
import ssl
import subprocess
import sys
import time
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace

import msgpack
import psutil
import pytest
from paho.mqtt import publish as paho

from tests.relay import relay_to
from tests.service import service, until, variant
from tests.support import free_port
from tracker import Event, TrackerError, subscribe
from tracker.bus import mailbox, terms
from tracker.bus.clients import connect, publish_when_due
from tracker.bus.embedded import embedded_broker
from tracker.messages import Posterior
from tracker.subscription import Results, follow
from tracker.topics import Message, Topics

TOPICS = Topics("test")


def posterior(id="a", n=1, **more):
    fields = {"id": id, "t": float(n), "n": n, "status": "tracking", "model": 0, "mean": {"x": 1.0}} | more
    return Message(TOPICS.posterior(id), json.dumps(fields).encode(), 1, True)


def event(seq, id="a", **more):
    fields = {"event": "started", "id": id, "t": 1.0, "seq": seq} | more
    return Message(TOPICS.event(id), json.dumps(fields).encode(), 1)


async def publish(broker, *messages):
    async with connect(broker) as mqtt:
        await publish_when_due(mqtt, ((0, each) for each in messages))


async def soon(awaitable):
    return await asyncio.wait_for(awaitable, 20)


@asynccontextmanager
async def subscribed(broker, through=None, **options):
    """A subscription that has taken a retained posterior, and so is in place."""
    await publish(broker, posterior("first"))
    async with aclosing(subscribe("test", str(through or broker), **options)) as messages:
        assert (await soon(anext(messages))).id == "first"
        yield messages


async def events_until(messages, last):
    seen = []
    while last not in seen:
        if isinstance(message := await soon(anext(messages)), Event):
            seen.append(message.seq)
    return seen


def test_a_subscriber_loads_neither_the_engine_nor_numpy():
    program = "import sys, tracker, tracker.cli.watch; tracker.subscribe, tracker.Event; print(*sys.modules)"
    modules = {*subprocess.check_output([sys.executable, "-c", program], text=True).split()}
    assert "aiomqtt" in modules
    assert not modules & {"engine", "numba", "numpy", "rich"}


async def test_a_daemons_msgpack_comes_typed_and_a_targets_life_in_order(broker, tmp_path):
    config = variant(tmp_path, "walk", '[output]\nformat = "msgpack"\n[targets]\nlost_seconds = 0.2\nend_seconds = 1.5')
    async with aclosing(subscribe("walk", str(broker), ids=["a/#"])) as messages:
        first = asyncio.ensure_future(anext(messages))
        async with service(broker, config) as (_, user):
            await user.send([{"id": id, "t": 1, "x": 1} for id in ("other", "a/#")])
            seen = [await soon(first)] + [await soon(anext(messages)) for _ in range(4)]
    assert [each.event if isinstance(each, Event) else each.status for each in seen] == [
        *("started", "tracking", "lost", "lost", "ended")
    ]
    assert {each.id for each in seen} == {"a/#"}
    assert (seen[1].mean, seen[1].cov, seen[1].probs) == ({"x": pytest.approx(2 / 3)}, [[pytest.approx(2 / 3)]], {})


async def test_junk_and_cleared_posteriors_are_passed_over_and_new_fields_kept(broker, caplog):
    payloads = b"", b"\xff\x00", b"null", b"[]", b'{"id": "a"}', b"[" * 5000, msgpack.packb({b"id": 1}), b"\x81"
    junk = [Message(topic, payload, 1) for topic in (TOPICS.posterior("a"), TOPICS.event("a")) for payload in payloads]
    async with subscribed(broker) as messages:
        await publish(broker, *junk, posterior(t="soon"), event(1, event="docked", berth=7), posterior(colour="red"))
        docked, newest = await soon(anext(messages)), await soon(anext(messages))
    assert (docked.event, docked.model_extra, newest.model_extra) == ("docked", {"berth": 7}, {"colour": "red"})
    assert len([each for each in caplog.messages if "passed over" in each]) == 4


async def test_it_waits_for_a_broker_and_outlasts_its_restart(mosquitto, caplog):
    async with aclosing(subscribe("test", str(mosquitto.address))) as messages:
        for n in 1, 2:
            waiting = asyncio.ensure_future(anext(messages))
            await until(lambda: "waiting for the broker" in caplog.text)
            await publish(mosquitto.start(), posterior(n=n))
            assert (await soon(waiting)).n == n
            caplog.clear()
            mosquitto.stop()
    assert "never retrieved" not in caplog.text


async def test_events_are_neither_lost_nor_doubled_over_a_cut(mosquitto):
    broker = mosquitto.start()
    async with relay_to(broker) as relay, subscribed(broker, relay.address) as messages:
        sending = asyncio.ensure_future(publish(broker, *map(event, range(1, 501))))
        before = await events_until(messages, 100)
        relay.cut()
        await sending
        # The daemon repeats what was not confirmed before a crash.
        await publish(broker, *map(event, range(490, 601)))
        relay.open = True
        assert before + await events_until(messages, 600) == list(range(1, 601))


async def test_a_named_session_gets_the_events_that_came_while_no_program_ran(mosquitto):
    broker = mosquitto.start()
    async with subscribed(broker, session="door"):
        pass
    await publish(broker, event(1), event(2))
    async with aclosing(subscribe("test", str(broker), session="door")) as messages:
        assert await events_until(messages, 2) == [1, 2]


@pytest.mark.parametrize("version", ["5", "3.1.1"])
async def test_a_named_session_goes_on_at_the_event_that_its_program_had_in_hand(mosquitto, version):
    broker = replace(mosquitto.start(), versions=(version,))
    await publish(broker, posterior())
    async with aclosing(follow(broker, Results("test", None), "door")) as messages:
        await soon(anext(messages))
        junk = Message(TOPICS.event("a"), b"", 1)
        await publish(broker, event(1), junk, event(1), *map(event, range(2, 101)))
        assert await events_until(messages, 40) == list(range(1, 41))
    async with aclosing(follow(broker, Results("test", None), "door")) as messages:
        assert await events_until(messages, 100) == list(range(40, 101))


async def test_a_named_session_outlasts_a_cut_and_a_stall_beyond_the_brokers_queue(mosquitto, monkeypatch):
    monkeypatch.setattr(mailbox, "_MOST_EVENTS", 50)
    broker = mosquitto.start("allow_anonymous true\nmax_queued_messages 10")
    async with relay_to(broker) as relay, subscribed(broker, relay.address, session="door") as messages:
        await publish(broker, *map(event, range(1, 501)))
        before = await events_until(messages, 100)
        relay.cut()
        relay.open = True
        assert before + await events_until(messages, 500) == list(range(1, 501))


async def test_a_stalled_consumer_gets_every_event_and_the_newest_posteriors_in_bounded_memory(mosquitto, monkeypatch):
    monkeypatch.setattr(mailbox, "_MOST_EVENTS", 50)
    monkeypatch.setattr(mailbox, "_UNMERGED", 20)
    sizes, put = [], mailbox.Mailbox.put
    monkeypatch.setattr(mailbox.Mailbox, "put", lambda self, *arrival: (put(self, *arrival), sizes.append(len(self))))
    broker = mosquitto.start()
    async with subscribed(broker) as messages:
        await publish(broker, *(posterior("ab"[n % 2], n) for n in range(600)), *map(event, range(1, 601)))
        assert max(sizes) < 100
        seen = []
        while not (seen and isinstance(seen[-1], Event) and seen[-1].seq == 600):
            seen.append(await soon(anext(messages)))
    assert [each.seq for each in seen if isinstance(each, Event)] == list(range(1, 601))
    newest = {each.id: each.n for each in seen if isinstance(each, Posterior)}
    assert (newest["a"], newest["b"]) == (598, 599)


async def test_a_consumer_that_blocks_the_loop_still_catches_up(mosquitto, monkeypatch):
    monkeypatch.setattr(mailbox, "_STALE_SECONDS", 0.2)
    broker, count = mosquitto.start(), 0
    async with subscribed(broker) as messages:
        paho.multiple([posterior(n=n) for n in range(500)], broker.host, broker.port)
        async for message in messages:
            time.sleep(0.02)
            if (count := count + 1) > 50 or message.n == 499:
                break
    assert message.n == 499


async def test_a_consumer_that_keeps_up_misses_nothing_of_a_burst(mosquitto, monkeypatch):
    monkeypatch.setattr(mailbox, "_STALE_SECONDS", 60)
    broker = mosquitto.start("allow_anonymous true\nmax_queued_messages 10000")
    async with subscribed(broker) as messages:
        paho.multiple([posterior(n=n) for n in range(2000)], broker.host, broker.port)
        assert [(await soon(anext(messages))).n for _ in range(2000)] == list(range(2000))


async def test_a_program_that_breaks_out_of_the_loop_ends_quietly(broker):
    await publish(broker, posterior())
    program = f"async def main():\n async for _ in tracker.subscribe('test', '{broker}'): break\nasyncio.run(main())"
    command = [sys.executable, "-c", f"import asyncio, tracker\n{program}"]
    ended = await asyncio.to_thread(subprocess.run, command, capture_output=True, timeout=20)
    assert (ended.returncode, ended.stderr) == (0, b"")


async def test_a_consumers_own_exception_is_the_only_one_shown(broker):
    await publish(broker, posterior())
    main = f"async def main():\n messages = tracker.subscribe('test', '{broker}')\n async for _ in messages: 1 / 0"
    command = [sys.executable, "-c", f"import asyncio, tracker\n{main}\nasyncio.run(main())"]
    ended = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, timeout=20)
    assert (ended.stderr.count("Traceback"), "ZeroDivisionError" in ended.stderr) == (1, True)


async def test_a_crash_in_a_handler_that_holds_the_loop_repeats_only_its_own_event(mosquitto):
    broker = mosquitto.start()
    async with subscribed(broker, session="door"):
        pass
    await publish(broker, *map(event, range(1, 11)))
    loop = f"async for each in tracker.subscribe('test', '{broker}', posteriors=False, session='door')"
    main = f"async def main():\n {loop}:\n  if each.seq == 5: time.sleep(0.3); os._exit(0)"
    command = [sys.executable, "-c", f"import asyncio, os, time, tracker\n{main}\nasyncio.run(main())"]
    await asyncio.to_thread(subprocess.run, command, check=True, timeout=20)
    async with aclosing(subscribe("test", str(broker), session="door")) as messages:
        assert await events_until(messages, 10) == list(range(5, 11))


async def test_a_session_that_has_acknowledged_lets_the_loop_sleep_and_leaves_quietly(mosquitto, monkeypatch, caplog):
    broker, selector, turns = mosquitto.start(), asyncio.get_running_loop()._selector, []
    async with subscribed(broker, session="door") as messages:
        await publish(broker, event(1), event(2))
        await events_until(messages, 2)
        monkeypatch.setattr(selector, "select", lambda wait, select=selector.select: turns.append(wait) or select(wait))
        await asyncio.sleep(0.3)
        assert len(turns) < 20
        await publish(broker, event(3))
        await events_until(messages, 3)
    await asyncio.sleep(0)
    assert not caplog.records


async def test_the_embedded_broker_turns_mqtt_5_down_at_once(monkeypatch):
    monkeypatch.setattr(terms, "patience", lambda may_fall_back: 600)
    async with embedded_broker(0) as broker, subscribed(broker) as messages:
        await publish(broker, event(1))
        assert await events_until(messages, 1) == [1]


async def test_what_waiting_cannot_mend_is_raised(mosquitto, tmp_path, certificates):
    secure, user = free_port(), psutil.Process().username()
    broker = mosquitto.start(f"user {user}\nallow_anonymous false\nlistener {secure} 127.0.0.1\n{certificates}")
    with pytest.raises(TrackerError, match="refused the login"):
        await soon(anext(subscribe("test", str(broker))))
    with pytest.raises(TrackerError, match="certificate that is not trusted"):
        await soon(anext(subscribe("test", f"mqtts://127.0.0.1:{secure}")))
    trusting = ssl.create_default_context(cafile=tmp_path / "broker.pem")
    with pytest.raises(TrackerError, match="refused the login"):
        await soon(anext(subscribe("test", f"mqtts://127.0.0.1:{secure}", tls=trusting)))


async def test_a_refused_subscription_is_raised_with_its_topic():
    async def refuse(reader, writer):
        await reader.read(1000)
        writer.write(b"\x20\x03\x00\x00\x00")
        request = await reader.read(1000)
        writer.write(b"\x90\x05" + request[2:4] + b"\x00\x87\x00")
        await reader.read(1000)
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as server:
        with pytest.raises(TrackerError, match=r"refused the subscription to tracker/test/event/\+"):
            await soon(anext(subscribe("test", f"127.0.0.1:{server.sockets[0].getsockname()[1]}")))


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"name": "a/#"}, "only letters"),
        ({"name": "a", "ids": []}, "nothing to subscribe to"),
        ({"name": "a", "ids": [1.5]}, "id must be"),
        ({"name": "a", "broker": "http://127.0.0.1"}, "expected mqtt"),
        ({"name": "a", "tls": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}, "not encrypted"),
    ],
)
def test_bad_arguments_are_refused_at_the_call(arguments, complaint):
    with pytest.raises(TrackerError, match=complaint):
        subscribe(**arguments)

"""A real daemon and a real Mosquitto, of which one or the other, or the disk, fails."""

import asyncio
import itertools
import json
import os
import random
import resource
import signal
import time

import numpy as np
import psutil
import pytest

from tests.service import client, daemon, fetch, logged, service, until, variant
from tests.support import config, draw, example, free_port
from tracker import Tracker

KILLS = int(os.environ.get("KILLS", 2))
ROOMY = "allow_anonymous true\nmax_queued_messages 0"
TARGETS = 6


def messages_of(name):
    """Without end. Beside the stamped targets, which change now and then, one has no stamp and one value."""
    for lap in itertools.count():
        rows, _ = draw(config(name), seed=lap, targets=TARGETS, steps=50)
        rows[[*rows][-1]] += np.random.default_rng(lap).normal(0, 2, 50 * TARGETS)
        for k, row in enumerate(zip(*(column.tolist() for column in rows.values()), strict=True)):
            message = dict(zip(["id", *[*rows][1:]], row, strict=True))
            yield message | {"id": f"{lap // 10}-{message['id']}", "t": message["t"] + 50 * (lap % 10)}
            if not k % 10:
                yield from [dict.fromkeys([*rows][2:], 50) | {"id": "unstamped"}] * 2


@pytest.mark.parametrize(
    ("name", "learning"), [("plane", False), ("regimes", False), ("radar", False), ("plane", True)]
)
async def test_after_random_kills_under_load_each_observation_has_counted_once(mosquitto, tmp_path, name, learning):
    address, rng, sent, kills = (
        mosquitto.start(ROOMY),
        random.Random(name),
        [],
        KILLS if not learning else max(KILLS // 4, 2),
    )
    options = example(name), "--state-dir", tmp_path / "state", *["--no-learning"] * (not learning)

    async def publish(user):
        source = messages_of(name)
        while not done:
            batch = [*itertools.islice(source, 40)]
            await user.send_all(batch)
            sent.extend(batch)
            await asyncio.sleep(0.02)

    async with service(address, *options):
        done, versions = False, []
    async with client(address, name) as user:
        publishing = asyncio.create_task(publish(user))
        for _ in range(kills):
            async with daemon(options[0], "--broker", address, *options[1:]) as process:
                if rng.random() < 0.85:
                    await logged(process, "online at")
                await asyncio.sleep(rng.uniform(0, 1.2))
                assert process.returncode is None
                versions.append(user.last("model")["version"])
        async with daemon(options[0], "--broker", address, *options[1:]):
            # A refit may die with its daemon, or find nothing better, and the next needs new observations.
            await until(lambda: user.last("model")["version"] >= max(versions[-1], learning), seconds=120)
            done = True
            await publishing
            counts = {id: len([*group]) for id, group in itertools.groupby(sorted(each["id"] for each in sent))}
            await user.send(sent[0] | {"id": "last"})
            await until(lambda: user.heard["event/last"], seconds=180)
            await until(lambda: all(user.last(f"posterior/{id}")["n"] >= count for id, count in counts.items()))
    print(f"{kills} kills, {len(sent)} observations, {sorted(each.name for each in tmp_path.glob('state/check*'))}")
    assert {id: user.last(f"posterior/{id}")["n"] for id in counts} == counts
    events = {json.dumps(event): event for id in counts for event in user.all(f"event/{id}")}.values()
    assert len({event["seq"] for event in events}) == len(events)
    assert sorted(event["id"] for event in events if "state" not in event) == sorted(counts)
    if learning:
        assert sorted(versions) == versions
        assert user.last("model")["version"] >= max(versions[-1], 1)
        return
    steady, stamped = Tracker.from_config(example(name), learning=False), [each for each in sent if "t" in each]
    steady.update_many(
        *([each[key] for each in stamped] for key in ("id", "t")),
        **{key: [each[key] for each in stamped] for key in [*sent[0]][2:]},
    )
    for id in counts.keys() - {"unstamped"}:
        for field in ["probs"] if name == "regimes" else ["mean", "r95"]:
            assert user.last(f"posterior/{id}").get(field) == pytest.approx(
                getattr(steady.posterior(id), field), rel=1e-9
            )


async def test_a_full_disk_stops_acknowledgements_and_the_service_recovers_when_there_is_room(mosquitto, tmp_path):
    address, port = mosquitto.start(ROOMY), free_port()
    async with service(address, example("walk"), "--http", port) as (process, user):
        # Past this size every write fails, as it does on a full disk.
        psutil.Process(process.pid).rlimit(resource.RLIMIT_FSIZE, (3000, resource.RLIM_INFINITY))
        await user.send_all([{"id": "a", "t": t, "x": 0} for t in range(300)])
        await logged(process, "nothing is acknowledged")
        assert (await fetch(port, "healthz"))[0] == 503
        assert user.last("posterior/a")["n"] < 100
        psutil.Process(process.pid).rlimit(resource.RLIMIT_FSIZE, (9000, resource.RLIM_INFINITY))
        await user.send_all([{"id": "a", "t": t, "x": 0} for t in range(300, 600)])
    async with service(address, example("walk"), "--http", port) as (process, user):
        await until(lambda: user.last("posterior/a")["n"] == 600)
        psutil.Process(process.pid).rlimit(resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
        await user.send({"id": "a", "x": 0})
        await logged(process, "nothing is acknowledged")
        psutil.Process(process.pid).rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        await until(lambda: user.last("posterior/a")["n"] == 601)
        assert await fetch(port, "healthz") == (200, "ok\n")
        assert 'outcome="duplicate",tracker="walk"} 0.0' in (await fetch(port, "metrics"))[1]


async def test_a_broker_that_goes_silent_is_left_and_found_again(mosquitto, tmp_path):
    address = mosquitto.start()
    async with daemon(variant(tmp_path, "walk", "[service]\nkeepalive_seconds = 1"), "--broker", address) as process:
        await logged(process, "online at")
        mosquitto.process.send_signal(signal.SIGSTOP)
        await logged(process, "lost the connection")
        mosquitto.process.send_signal(signal.SIGCONT)
        await logged(process, "online at")
        async with client(address, "walk") as late:
            await late.send({"id": "a", "x": 0})
            await until(lambda: late.heard["posterior/a"])
            await late.status(b"online")


async def test_a_flood_starves_no_quiet_target_and_a_broker_that_stops_reading_costs_no_memory(mosquitto):
    address, port = mosquitto.start(ROOMY), free_port()
    async with service(address, example("walk"), "--http", port) as (process, user):
        await user.mqtt.unsubscribe("tracker/walk/posterior/+")
        await user.mqtt.subscribe("tracker/walk/posterior/quiet")
        sizes = []
        for k in range(12):
            await user.send({"id": "loud", "t": np.arange(50_000 * k, 50_000 * k + 50_000).tolist(), "x": 0})
            await user.send({"id": "quiet", "t": k, "x": 0})
            if k == 8:
                mosquitto.process.send_signal(signal.SIGSTOP)
                await asyncio.sleep(1)
                mosquitto.process.send_signal(signal.SIGCONT)
            await until(lambda k=k: user.last("posterior/quiet")["n"] == k + 1)
            sizes.append(psutil.Process(process.pid).memory_info().rss)
        assert 'merged_total{tracker="walk"} 0.0' not in (await fetch(port, "metrics"))[1]
        async with client(address, "walk") as late:
            await until(lambda: late.last("posterior/loud")["n"] == 600_000)
    assert sizes[-1] < 1.1 * sizes[3]


async def test_a_second_daemon_is_refused_the_state_directory_or_else_named_as_a_clash(mosquitto, tmp_path):
    address = mosquitto.start()
    async with service(address, example("walk")) as (first, user):
        async with daemon(example("walk"), "--broker", address) as second:
            await logged(second, "another trackerd is using the state directory")
        async with daemon(example("walk"), "--broker", address, "--state-dir", tmp_path / "other") as second:
            await asyncio.gather(
                *(logged(each, "another daemon on this broker is named walk") for each in (first, second))
            )
            user.heard["status"].clear()
        await until(lambda: user.heard["status"][-2:] == [b"offline", b"online"])

        (copy := tmp_path / "copy").mkdir()
        (copy / "client-id").write_text((tmp_path / "usual-state/trackerd/walk/client-id").read_text())
        async with daemon(example("walk"), "--broker", address, "--state-dir", copy) as second:
            await logged(second, "online at")
            began, user.heard["instance"] = time.monotonic(), []
            await logged(first, "seems to have the client id")
            assert len(user.heard["instance"]) < 4 + time.monotonic() - began

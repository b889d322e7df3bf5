import asyncio
import csv
import json
import multiprocessing
import os
import signal
import socket
import subprocess
import time
from datetime import UTC, datetime

import msgpack
import numpy as np
import psutil
import pytest
from paho.mqtt.publish import single

from tests import oracles
from tests.service import client, daemon, logged, service, until, variant
from tests.support import TRACKERD, config, example, holds, trackerd, wander
from tracker import Tracker
from tracker.bus.address import Address
from tracker.bus.clients import connect
from tracker.bus.embedded import embedded_broker
from tracker.service.learner import Learner
from tracker.tracking import Tracking


def noisy_fixes(seed, targets, steps, noise):
    rng = np.random.default_rng(seed)
    t, path = wander(rng, targets, steps)
    fixes = path + noise * rng.normal(size=path.shape)
    return path, [
        {"id": i, "t": t[k, i], "x": fixes[k, i, 0], "y": fixes[k, i, 1]} for k in range(steps) for i in range(targets)
    ]


async def test_walk_targets_end_on_the_conditioned_joint_gaussian(broker):
    rng = np.random.default_rng(0)
    t, x = rng.exponential(size=(600, 20)).cumsum(axis=0), rng.normal(size=(600, 20)).cumsum(axis=0)
    messages = [{"id": i, "t": t[k, i].item(), "x": x[k, i].item()} for k in range(600) for i in range(20)]
    messages[::2] = map(msgpack.packb, messages[::2])
    async with service(broker, example("walk")) as (_, user):
        await user.send_all(messages)
        await until(lambda: all(user.last(f"posterior/{i}")["n"] == 600 for i in range(20)))
    for i in range(20):
        found = user.all(f"posterior/{i}")
        assert [posterior["n"] for posterior in found] == list(range(1, 601))
        last = found[-1]["mean"]["x"], found[-1]["cov"][0][0], sum(posterior["loglik"] for posterior in found)
        assert last == pytest.approx(oracles.walk_posterior(t[:, i], x[:, i]), rel=1e-8)
        assert user.all(f"event/{i}") == [{"event": "started", "id": str(i), "t": t[0, i], "seq": i + 1}]


@pytest.mark.parametrize("noise", [6, 12])
async def test_plane_learns_its_noise_and_its_radius_holds_the_truth(broker, noise):
    path, messages = noisy_fixes(noise, 20, 600, noise)
    async with service(broker, example("plane")) as (_, user):
        await user.send_all(messages[:7000])
        # These are minutes of readings, and on a busy machine the learner gives way to all else.
        await until(lambda: (user.last("model")["stderr"] or {}).get("sensors.fix.std", noise) < noise / 40, 120)
        await user.send_all(messages[7000:])
        await until(lambda: all(user.last(f"posterior/{i}")["n"] == 600 for i in range(20)))
    held = [holds(p, path[p["n"] - 1, i]) for i in range(20) for p in user.all(f"posterior/{i}") if p["n"] > 400]
    print(f"coverage {np.mean(held):.3f}")
    assert 0.92 <= np.mean(held) <= 0.98
    model = user.last("model")
    assert abs(model["params"]["sensors.fix.std"] - noise) < 4 * model["stderr"]["sensors.fix.std"] < 0.1 * noise


async def test_a_burst_beyond_the_brokers_queue_is_not_lost_while_the_daemon_is_busy(mosquitto):
    async with service(mosquitto.start(), example("walk")) as (process, user):
        process.send_signal(signal.SIGSTOP)
        await user.send_all([{"id": "a", "t": t, "x": 0} for t in range(5000)])
        process.send_signal(signal.SIGCONT)
        await until(lambda: user.last("posterior/a")["t"] == 4999)
    assert user.last("posterior/a")["n"] == 5000


async def test_bad_input_is_refused_with_a_reason_and_the_rest_goes_on(broker):
    async with client(broker, "walk") as early:
        await early.send({"x": 1}, "obs/old", retain=True)
    async with service(broker, example("walk")) as (_, user):
        for bad in b"\xc1", {"t": 1, "x": 1}, {"id": "a", "t": time.time() + 3e7, "x": 1}:
            await user.send(bad)
        await user.send([{"x": float("nan")}, {"x": 3}], "obs/a%2F%2B%23")
        await until(lambda: user.heard["posterior/a%2F%2B%23"])
    posterior = user.last("posterior/a%2F%2B%23")
    assert (posterior["id"], posterior["t"]) == ("a/+#", pytest.approx(time.time(), abs=60))
    assert user.last("rejected")["reason"] == "x must be finite, got nan"
    refused = dict.fromkeys(["unreadable", "bad_id", "future", "bad_value", "bad_time"], 1)
    assert user.last("rejected")["counts"] == refused | {"started": 1}


async def test_output_can_be_msgpack_and_the_newest_is_retained(broker, tmp_path):
    async with service(broker, variant(tmp_path, "radar", '[output]\nformat = "msgpack"')) as (_, user):
        await user.send({"id": "a", "t": [1, 2], "range": 100, "bearing": 180})
        await until(lambda: len(user.heard["posterior/a"]) == 2)
        async with client(broker, "radar") as late:
            await until(lambda: late.heard["posterior/a"] and late.heard["model"])
    assert msgpack.unpackb(late.heard["posterior/a"][0])["n"] == 2
    assert msgpack.unpackb(late.heard["model"][0])["params"]["sensors.radar.std"] == [5, 0.5]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
async def test_a_signal_ends_in_offline_and_leaves_no_process(broker, number):
    async with service(broker, example("plane")) as (process, user):
        children = psutil.Process(process.pid).children()
        process.send_signal(number)
        await user.status(b"offline")
        assert await process.wait() == (-number if number == signal.SIGKILL else 0)
        assert b"Traceback" not in await process.stderr.read()
    assert children
    await until(lambda: all(not each.is_running() or each.status() == psutil.STATUS_ZOMBIE for each in children))


async def test_what_was_absorbed_goes_out_before_the_daemon_exits(mosquitto):
    address = mosquitto.start()
    async with service(address, example("walk")) as (process, user):
        await user.send({"id": "a", "t": list(range(10_000)), "x": 0})
        await until(lambda: user.heard["posterior/a"])
        process.terminate()
        await process.wait()
    async with client(address, "walk") as late:
        await until(lambda: late.last("posterior/a")["n"] == 10_000, seconds=5)


async def test_learned_parameters_survive_a_restart(broker, tmp_path):
    options = example("plane"), "--state-dir", tmp_path / "state"
    async with service(broker, *options) as (_, user):
        await user.send(noisy_fixes(0, 5, 200, 7)[1])
        await until(lambda: user.last("model")["version"])
        learned = user.last("model")
    for id, more, expected in ("a", ["--no-learning"], 1), ("b", [], learned["params"]["sensors.fix.std"]):
        async with service(broker, *options, *more) as (_, user):
            await user.send({"id": id, "x": 0, "y": 0})
            await until(lambda id=id: user.heard[f"posterior/{id}"] and user.heard["model"])
            assert user.last(f"posterior/{id}")["cov"][0][0] == pytest.approx(expected**2)
    assert user.last("model") == learned


async def test_a_learner_that_dies_is_replaced(broker):
    messages = noisy_fixes(1, 5, 100, 7)[1]
    async with service(broker, example("plane")) as (process, user):
        [learner] = [
            each for each in psutil.Process(process.pid).children() if "spawn_main" in " ".join(each.cmdline())
        ]
        learner.kill()
        await user.send(messages[:250])
        await logged(process, "starting another")
        await user.send(messages[250:])
        await until(lambda: user.last("model")["version"] and user.last("posterior/4")["n"] == 100)


async def test_it_waits_for_the_broker_and_keeps_its_tracks_through_a_restart_of_it(mosquitto):
    async with daemon(example("walk"), "--broker", mosquitto.address) as process:
        await logged(process, "waiting for the broker")
        for n in 1, 2:
            async with client(mosquitto.start(), "walk") as user:
                await user.status(b"online")
                await user.send({"id": "a", "t": n, "x": 0})
                await until(lambda n=n: user.last("posterior/a")["n"] == n)
            mosquitto.stop()


def test_a_refused_login_is_an_error(mosquitto):
    result = trackerd("run", example("walk"), "--broker", mosquitto.start("allow_anonymous false"))
    assert result.returncode == 1
    assert "refused the login" in result.stderr


async def test_with_no_broker_it_runs_its_own_which_others_can_share(tmp_path):
    async with daemon(variant(tmp_path, "walk", "[service]\nembedded_port = 0")) as process:
        address = Address.parse((await logged(process, "online at")).split()[3].rstrip(":"))
        async with client(address, "walk") as user:
            await user.send({"t": 1, "x": 1}, "obs/bus-7")
            await until(lambda: user.heard["posterior/bus-7"])
            # This one offers MQTT 5 first.
            async with service(address, example("plane")) as (_, second):
                simulation = "simulate", example("plane"), "--broker", address, "--start", 0, "--targets", 2
                assert (await asyncio.to_thread(trackerd, *simulation)).returncode == 0
                await until(lambda: second.last("posterior/target-1")["n"] == 60)
                await second.send(b"?")
                await until(lambda: second.heard["rejected"])
                assert second.last("rejected")["counts"] == {"started": 2, "applied": 118, "unreadable": 1}
            process.terminate()
            await user.status(b"offline")
        assert await process.wait() == 0


async def test_a_one_shot_publisher_loses_nothing_on_the_embedded_broker(tmp_path):
    def publish(address, t):
        single("tracker/walk/obs/fleet/7", json.dumps({"t": t, "x": 0}), hostname=address.host, port=address.port)

    async with daemon(variant(tmp_path, "walk", "[service]\nembedded_port = 0")) as process:
        address = Address.parse((await logged(process, "online at")).split()[3].rstrip(":"))
        async with client(address, "walk") as user:
            for t in range(20):
                await asyncio.to_thread(publish, address, t)
            await until(lambda: user.last("posterior/fleet%2F7")["n"] == 20, seconds=10)
            async with connect(address) as stranger:
                await asyncio.sleep(0.2)
                assert not len(stranger.messages)


async def test_a_connection_that_stays_open_does_not_keep_the_embedded_broker_from_stopping():
    async with asyncio.timeout(30), embedded_broker(0) as address:
        _, writer = await asyncio.open_connection(address.host, address.port)
    writer.close()
    with pytest.raises(ConnectionRefusedError):
        await asyncio.open_connection(address.host, address.port)


@pytest.mark.parametrize("qos", [0, 1])
async def test_the_embedded_broker_passes_on_all_of_a_burst_whose_sender_has_left(qos):
    def packet(kind, body):
        return bytes([kind, len(body)]) + body

    topic, numbers = b"\x00\x12tracker/walk/model", range(1, 201)
    burst = b"".join(packet(0x30 + 2 * qos, topic + n.to_bytes(2) * qos + b"%d" % n) for n in numbers)
    async with embedded_broker(0) as address, client(address, "walk") as user:
        reader, writer = await asyncio.open_connection(address.host, address.port)
        writer.write(packet(0x10, b"\x00\x04MQTT\x04\x02\x00\x3c\x00\x01a"))
        await reader.readexactly(4)
        writer.write(burst + packet(0xE0, b""))
        writer.write_eof()
        await reader.read()
        writer.close()
        await until(lambda: len(user.heard["model"]) == len(numbers), seconds=15)
    assert user.all("model") == list(numbers)


@pytest.mark.parametrize(
    ("name", "values", "more"),
    [
        ("regimes", {"y": 2}, "lag = 3"),
        ("vehicle", {"x": 1, "y": 2}, ""),
        ("radar", {"range": 90, "bearing": 3}, "[output]\nlag = 3"),
    ],
)
async def test_each_family_publishes_what_the_library_computes(broker, tmp_path, name, values, more):
    path, t = variant(tmp_path, name, more), [0, 1, 2, 4, 5, 6, 7, 3]
    async with service(broker, path) as (_, user):
        await user.send({"id": "a", "t": t} | values)
        await until(lambda: user.last("posterior/a")["n"] == 8)
    library = Tracker.from_config(path)
    library.update_many("a", t, **values)
    expected, found = library.posterior("a"), user.last("posterior/a")
    assert "smoothed" not in user.all("posterior/a")[2]
    for estimate, message in (expected, found), (expected.smoothed, found["smoothed"]):
        for field in "t", "mean", "r95", "probs", "ess", "mc_error":
            assert message.get(field) == pytest.approx(getattr(estimate, field))


def test_a_port_in_use_is_an_error_with_the_remedy(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = trackerd("run", variant(tmp_path, "walk", f"[service]\nembedded_port = {taken.getsockname()[1]}"))
    assert result.returncode == 1
    assert "--broker mqtt://127.0.0.1:" in result.stderr


def test_a_first_start_says_that_it_is_compiling_and_can_be_stopped(tmp_path):
    command = [*TRACKERD, "run", variant(tmp_path, "plane", "[service]\nembedded_port = 0")]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, env=os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    ) as process:
        first = process.stderr.readline()
        process.terminate()
        assert b"compiling" in first
        assert process.wait(timeout=20) == 0


def solent_reports(recordings):
    with (recordings / "solent_ais.csv").open(newline="") as file:
        for time_, mmsi, *numbers in list(csv.reader(file))[1:]:
            lat, lon, course, knots = map(float, numbers)
            t = datetime.fromisoformat(time_).replace(tzinfo=UTC).timestamp()
            known = {
                "speed": knots * 1852 / 3600 if knots < 102 else None,
                "course": course if course < 359.95 else None,
            }
            yield {"id": mmsi, "t": t, "lat": lat, "lon": lon} | known


async def test_real_ships_are_tracked_through_the_broker(broker, recordings):
    reports = list(solent_reports(recordings))
    distinct = {json.dumps(report) for report in reports}
    newest = {report["id"]: report for report in reports}
    async with service(broker, example("ships")) as (_, user):
        await user.send_all(reports)
        ends = {id: report["t"] for id, report in newest.items()}
        await until(lambda: all(user.last(f"posterior/{id}")["t"] == t for id, t in ends.items()))
        await until(lambda: user.last("model")["calibration"])
    assert sum(user.last(f"posterior/{id}")["n"] for id in newest) > 0.9 * len(distinct)
    assert len(newest) == 91
    assert user.last("model")["version"] > 0
    means = [(user.last(f"posterior/{id}")["mean"], report) for id, report in newest.items()]
    misses = [np.hypot(mean["lat"] - fix["lat"], (mean["lon"] - fix["lon"]) * 0.63) * 111_195 for mean, fix in means]
    assert np.quantile(misses, 0.9) < 30


async def test_a_learner_that_hangs_is_replaced():
    tracking, rows = Tracking(config("plane"), refits_inline=False), noisy_fixes(2, 5, 100, 7)[1]
    tracking.absorb(tracking.reader.read(rows))
    job, learner = tracking.take_job(), Learner(config("plane"))
    try:
        await learner.ready()
        [hung] = multiprocessing.active_children()
        os.kill(hung.pid, signal.SIGSTOP)
        learner.patience, usual = 0.2, learner.patience
        assert await learner.refit(job) is None
        learner.patience = usual
        assert (await learner.refit(job)).params["sensors.fix.std"] == pytest.approx(7, rel=0.1)
        assert not hung.is_alive()
    finally:
        learner.close()


async def test_after_a_fivefold_jump_in_noise_r95_recovers_with_no_pause_and_in_the_same_memory(broker, tmp_path):
    window, targets, rng = 100, 20, np.random.default_rng(3)
    t, path = wander(rng, targets, 9 * window)
    fixes = path + np.repeat([1, 5], [3 * window, 6 * window])[:, None, None] * rng.normal(size=path.shape)
    (source := tmp_path / "plane.toml").write_text(
        example("plane").read_text().replace("[learning]", "[learning]\nwindow = 100")
    )
    async with service(broker, source) as (process, user):
        family, waits, sizes = [parent := psutil.Process(process.pid), *parent.children()], [], []
        for k in range(len(t)):
            began = time.monotonic()
            await user.send(
                {
                    "id": [*range(targets)],
                    "t": t[k].tolist(),
                    "x": fixes[k, :, 0].tolist(),
                    "y": fixes[k, :, 1].tolist(),
                }
            )
            await until(lambda k=k: len(user.heard[f"posterior/{targets - 1}"]) > k)
            waits.append(time.monotonic() - began)
            if k == 5 * window:
                # On a busy machine the learner gives way to all else, and may not have used what it has.
                await until(lambda: user.last("model")["params"]["sensors.fix.std"] > 4.5, 120)
            if k % window == window - 1:
                sizes.append(sum(each.memory_info().rss for each in family))
    held = np.array([[holds(p, path[p["n"] - 1, i]) for p in user.all(f"posterior/{i}")] for i in range(targets)])
    by_window = held.reshape(targets, -1, window).mean(axis=(0, 2))
    print(f"by window {by_window.round(3)}, longest wait {max(waits[1:]):.3f} s, memory {sizes[2]} to {sizes[-1]}")
    assert by_window[3] < 0.8
    assert 0.92 <= by_window[6:].mean() <= 0.98
    assert held.shape == (targets, len(t))
    assert sizes[-1] < 1.03 * sizes[2]


async def test_the_first_sightings_of_many_targets_set_the_start_of_the_next(broker):
    counts = np.random.default_rng(4).poisson(np.repeat([[30] * 9 + [10]], 40, axis=0).ravel())
    async with service(broker, example("counts")) as (_, user):
        await until(lambda: user.heard["model"])
        assert user.last("model")["fit"]["chain"]["dobrushin"] == pytest.approx(0.8)
        await user.send({"id": [*range(400)], "t": 0, "count": counts.tolist()})
        await until(lambda: user.last("model")["version"])
        await user.send({"id": "next", "t": 0, "count": 18})
        await until(lambda: user.heard["posterior/next"])
    assert user.last("model")["params"]["chain.start"] == pytest.approx([0.1, 0.9], abs=0.02)
    assert user.last("posterior/next")["probs"]["active"] > 0.8

"""What an operator sets up: logins, TLS, reloads, timers, metrics, logs and the service manager."""

import asyncio
import json
import logging
import re
import signal
import socket
import subprocess

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.service import client, daemon, fetch, logged, service, until, variant
from tests.support import ROOT, example, free_port, trackerd
from tracker.service.logs import Trickle


@pytest.mark.parametrize(("scheme", "version"), [("mqtts", "5"), ("mqtts", "3.1.1"), ("ws", "5"), ("wss", "3.1.1")])
async def test_each_transport_and_version_keeps_a_session(mosquitto, tmp_path, certificates, scheme, version):
    port, secure = free_port(), scheme != "ws"
    listener = f"listener {port} 127.0.0.1\n" + "protocol websockets\nsocket_domain ipv4\n" * ("ws" in scheme)
    listener += (certificates + "require_certificate true\n" * (scheme == "mqtts")) * secure
    address = mosquitto.start(f"user {psutil.Process().username()}\nallow_anonymous true\n{listener}")
    files = 'ca_file = "broker.pem"\ncert_file = "daemon.pem"\nkey_file = "daemon.key"' * secure
    path = variant(tmp_path, "walk", f'[service]\nbroker = "{scheme}://127.0.0.1:{port}"\nmqtt = "{version}"\n{files}')
    async with client(address, "walk") as user:
        await user.send({"id": "kept", "t": 1, "x": 0}, retain=True)
        for n in 0, 600:
            async with daemon(path) as process:
                await logged(process, "online at")
                await user.send_all([{"id": "a", "t": t, "x": 0} for t in range(n, n + 300)])
                await until(lambda n=n: user.last("posterior/a")["n"] == n + 300)
            await user.send_all([{"id": "a", "t": t, "x": 0} for t in range(n + 300, n + 600)])
    assert (user.last("posterior/kept")["n"], user.heard["rejected"]) == (1, [])


def test_a_certificate_that_is_not_trusted_is_an_error(mosquitto, certificates):
    port = free_port()
    mosquitto.start(f"user {psutil.Process().username()}\nlistener {port} 127.0.0.1\n{certificates}")
    result = trackerd("run", example("walk"), "--broker", f"mqtts://127.0.0.1:{port}")
    assert (result.returncode, "certificate that is not trusted" in result.stderr) == (1, True)


async def test_a_password_comes_from_a_file_or_the_environment_and_is_never_shown(mosquitto, tmp_path, monkeypatch):
    passwords = tmp_path / "passwords"
    subprocess.run(["mosquitto_passwd", "-b", "-c", passwords, "me", "s3cret word"], check=True)
    address = mosquitto.start(f"user {psutil.Process().username()}\npassword_file {passwords}")
    (tmp_path / "secret").write_text("s3cret word\r\n")
    path = variant(tmp_path, "walk", f'[service]\nbroker = "{address}"\nusername = "me"\npassword_file = "secret"')
    async with daemon(path) as process:
        assert "s3cret" not in await logged(process, "online at")
    monkeypatch.setenv("TRACKERD_PASSWORD", "s3cret but wrong")
    result = trackerd("run", path)
    assert ("refused the login" in result.stderr, "s3cret" in result.stderr) == (True, False)


async def test_a_refused_subscription_is_an_error_that_names_the_topic(tmp_path):
    published = []

    async def refuse(reader, writer):
        while head := await reader.read(2):
            body = await reader.readexactly(
                head[1] if head[1] < 128 else head[1] - 128 + 128 * (await reader.read(1))[0]
            )
            writer.write({1: b"\x20\x02\x00\x00", 8: b"\x90\x03" + body[:2] + b"\x80"}.get(head[0] >> 4, b""))
            published.extend([body] * (head[0] >> 4 == 3))

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as server:
        path = variant(tmp_path, "walk", '[service]\nmqtt = "3.1.1"')
        async with daemon(path, "--broker", f"127.0.0.1:{server.sockets[0].getsockname()[1]}") as process:
            await logged(process, "refused the subscription to tracker/walk/obs/#")
            assert await process.wait() == 1
    assert not any(body.endswith(b"online") for body in published)


async def test_sighup_keeps_the_tracks_and_a_bad_config_keeps_the_running_one(broker, tmp_path):
    path = variant(tmp_path, "plane", "")
    async with service(broker, path) as (process, user):
        await user.send({"id": "a", "t": [1, 2], "x": 0, "y": 0})
        for text, words in ("std = -1", "the running one stays"), ("std = 3.0", "reloaded the config, with 1 targets"):
            await until(lambda: user.heard["posterior/a"])
            path.write_text(example("plane").read_text().replace("std = 1.0", text).replace("[10]", "[5]"))
            process.send_signal(signal.SIGHUP)
            await logged(process, words)
        await user.send({"id": "a", "t": [*range(3, 200)], "x": [k % 2 * 20 for k in range(197)], "y": [*range(197)]})
        await until(lambda: user.last("posterior/a")["n"] == 199 and user.last("model")["version"])
    assert user.last("posterior/a")["predictions"][0]["dt"] == 5
    assert 3 in [each["params"]["sensors.fix.std"] for each in user.all("model")]


async def test_a_sighup_during_the_start_is_a_reload_and_no_exit(broker, tmp_path):
    async with daemon(example("walk"), "--broker", broker, "--state-dir", tmp_path / "state") as process:
        # The directory is made before the engine is loaded.
        await until((tmp_path / "state").exists)
        process.send_signal(signal.SIGHUP)
        await logged(process, "reloaded the config")


async def test_a_target_is_lost_and_ended_by_the_clock_and_its_topic_cleared(broker, tmp_path):
    async with service(broker, variant(tmp_path, "walk", "[targets]\nlost_seconds = 0.5\nend_seconds = 1")) as (
        _,
        user,
    ):
        await user.send({"id": "../a\0 #", "t": 5, "x": 0})
        await until(lambda: len(user.heard["event/%2E%2E%2Fa%00%20%23"]) == 3)
    assert [event["event"] for event in user.all("event/%2E%2E%2Fa%00%20%23")] == ["started", "lost", "ended"]
    *posteriors, cleared = user.heard["posterior/%2E%2E%2Fa%00%20%23"]
    assert ([json.loads(each)["status"] for each in posteriors], cleared) == (["tracking", "lost"], b"")


async def test_health_metrics_logs_and_the_service_manager_tell_one_story(mosquitto, tmp_path, monkeypatch):
    port = free_port()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(name := f"\0trackerd-test-{port}")
        # As the service manager does, it reads all along: the socket holds only a few.
        manager.settimeout(180)
        telling = asyncio.create_task(asyncio.to_thread(set, iter(lambda: manager.recv(100), b"STOPPING=1")))
        monkeypatch.setenv("NOTIFY_SOCKET", f"@{name[1:]}")
        async with daemon(
            example("walk"), "--broker", mosquitto.address, "--http", port, "--log-format", "json"
        ) as process:
            line = json.loads(await logged(process, "waiting for the broker"))
            assert (line["level"], line["tracker"]) == ("warning", "walk")
            assert await fetch(port, "healthz") == (503, "has no broker\n")
            async with client(mosquitto.start(), "walk") as user:
                await user.status(b"online")
                await user.send([{"id": "a", "x": 1}, {"id": "a"}])
                await until(lambda: user.heard["rejected"])
            assert await fetch(port, "healthz") == (200, "ok\n")
            text = (await fetch(port, "metrics"))[1]
            listening = [
                each.laddr for each in psutil.Process(process.pid).net_connections() if each.status == "LISTEN"
            ]
            process.terminate()
            assert await process.wait() == 0
        told = await telling
    assert (told, listening) == ({b"READY=1", b"WATCHDOG=1"}, [("127.0.0.1", port)])
    samples = {
        (each.name, *(value for key, value in each.labels.items() if key != "tracker")): each.value
        for family in text_string_to_metric_families(text)
        for each in family.samples
    }
    assert samples["trackerd_observations_total", "no_values"] == samples["trackerd_targets", "tracking"] == 1
    alerted = set(re.findall(r"trackerd_(?!cluster)[a-z_]+", (ROOT / "deploy" / "alerts.yaml").read_text()))
    assert alerted <= {name for name, *_ in samples}
    assert (tmp_path / "usual-state" / "trackerd" / "walk" / "checkpoint-0000000001").exists()


def test_a_flood_of_one_message_is_a_trickle_in_the_log():
    trickle, passed = Trickle(), []
    for second in [0] * 1000 + [61]:
        record = logging.makeLogRecord({"msg": "again", "created": second})
        passed += [record.getMessage()] if trickle.filter(record) else []
    assert passed == ["again"] * 10 + ["again (and 990 more like it)"]


def test_check_gives_the_memory_that_a_config_needs_or_its_mistake(tmp_path):
    words = trackerd("check", example("plane")).stdout
    assert "Learns motion.noise, sensors.fix.std." in words
    assert 600 < int(re.search(r"Needs about (\d+) MB", words)[1]) < 900
    result = trackerd("check", variant(tmp_path, "walk", "[targets]\nlost_seconds = 0"))
    assert (result.returncode, "targets.lost_seconds: expected greater than 0" in result.stderr) == (1, True)

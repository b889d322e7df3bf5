"""The files in deploy/, read by the programs that they are for."""

import asyncio
import getpass
import shutil
import subprocess
from contextlib import asynccontextmanager

import aiomqtt
import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from tests.conftest import skip_outside_ci
from tests.support import ROOT

DEPLOY = ROOT / "deploy"
USERS = "trackerd", "device", "viewer"
OBSERVATIONS = {"obs", "obs/a", "obs/a/b"}
RESULTS = {"posterior/a", "event/a", "model", "rejected", "status"}
TOPICS = OBSERVATIONS | RESULTS | {"instance", "other"}
WRITES = {"trackerd": RESULTS | {"instance"}, "device": OBSERVATIONS, "viewer": set()}
READS = {"trackerd": OBSERVATIONS | {"status", "instance"}, "device": {"status"}, "viewer": RESULTS}


def run(program, *arguments):
    if not shutil.which(program):
        skip_outside_ci(f"needs {program}")
    done = subprocess.run([program, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout


def substituted(name, replacements):
    text = (DEPLOY / name).read_text()
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, new)
    return text


@pytest.fixture
def unit(tmp_path):
    """An instance, with stand-ins for the programs, which must exist."""
    text = substituted("trackerd@.service", {"/opt/trackerd/bin/trackerd": "/bin/true", "/bin/kill": "/bin/true"})
    path = tmp_path / "trackerd@plane.service"
    path.write_text(text)
    return path


def test_the_unit_verifies(unit):
    # A setting that systemd cannot read is only a warning.
    assert unit.name not in run("systemd-analyze", "verify", unit)


def test_the_unit_is_confined(unit):
    run("systemd-analyze", "security", "--offline=true", "--threshold=15", unit)


@pytest.fixture
def settings(mosquitto, tmp_path):
    """The shipped config, for `mosquitto.start`, which adds the listener."""
    shutil.copy(DEPLOY / "mosquitto.acl", tmp_path)
    (tmp_path / "passwords").write_text("".join(f"{user}:{user}-password\n" for user in USERS))
    run("mosquitto_passwd", "-U", tmp_path / "passwords")
    here = f"{tmp_path}/"
    moved = {"listener 1883 127.0.0.1\n": "", "/etc/mosquitto/": here, "/var/lib/mosquitto/": here}
    # Started by root, it would become a user who cannot enter the directory.
    return substituted("mosquitto.conf", moved) + f"user {getpass.getuser()}\n"


def login(address, user, password=None, **options):
    password = password or (user and f"{user}-password")
    options = {"protocol": aiomqtt.ProtocolVersion.V5, "username": user, "password": password, **options}
    return aiomqtt.Client(address.host, address.port, **options)


@asynccontextmanager
async def session(address):
    """Connects as the daemon does to read observations."""
    properties = Properties(PacketTypes.CONNECT)
    properties.SessionExpiryInterval, properties.ReceiveMaximum = 7 * 86400, 65535
    async with login(address, "trackerd", identifier="reader", clean_start=False, properties=properties) as client:
        yield client


async def take(client, count):
    async with asyncio.timeout(20):
        return [await anext(client.messages) for _ in range(count)]


@pytest.mark.parametrize(("user", "password"), [(None, None), ("device", "wrong"), ("stranger", None)])
async def test_the_broker_refuses_strangers(mosquitto, settings, user, password):
    with pytest.raises(aiomqtt.MqttCodeError, match="Not authorized"):
        async with login(mosquitto.start(settings), user, password):
            pass


@pytest.mark.parametrize("reader", USERS)
async def test_each_login_reads_and_writes_only_its_topics(mosquitto, settings, reader):
    address = mosquitto.start(settings)
    async with login(address, reader) as listener:
        await listener.subscribe("#", qos=1)
        for writer in USERS:
            async with login(address, writer) as client:
                for topic in TOPICS:
                    await client.publish(f"tracker/plane/{topic}", writer, qos=1)
        # Everyone reads the status, so one marks the end.
        async with login(address, "trackerd") as client:
            await client.publish("tracker/plane/status", "end", qos=1)
        expected = {(f"tracker/plane/{topic}", user) for user in USERS for topic in WRITES[user] & READS[reader]}
        *seen, last = await take(listener, len(expected) + 1)
    assert {(message.topic.value, message.payload.decode()) for message in seen} == expected
    assert last.payload == b"end"


async def test_observations_wait_for_the_daemon_through_a_restart_of_the_broker(mosquitto, settings):
    async def publish(payloads):
        async with login(address, "device") as device:
            for payload in payloads:
                await device.publish("tracker/plane/obs/a", payload, qos=1)

    # More than Mosquitto queues by default, and the largest that the daemon takes.
    before, after = [b"%d" % number for number in range(2500)], [bytes(16 * 2**20), b"last"]
    address = mosquitto.start(settings)
    async with session(address) as reader:
        await reader.subscribe("tracker/plane/obs/#", qos=1)
    await publish(before)
    mosquitto.process.terminate()
    assert mosquitto.process.wait(10) == 0
    mosquitto.start(settings)
    await publish(after)
    async with session(address) as reader:
        received = [message.payload for message in await take(reader, len(before + after))]
    assert received == before + after


def test_the_alerts_fire_when_they_should():
    run("promtool", "test", "rules", DEPLOY / "alerts.test.yaml")

"""NATS servers and workers on loopback, and a fleet that speaks MQTT to them."""

import asyncio
import json
import os
import re
import shutil
import signal
import subprocess
import time
from collections import defaultdict
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import aiohttp
import aiomqtt

from tests.conftest import skip_outside_ci
from tests.service import fetch, until
from tests.support import TRACKERD, free_port
from tracker.bus.address import Address
from tracker.bus.clients import new_client
from tracker.cluster.plan import Plan
from tracker.config.load import load_config

NATS = shutil.which("nats-server", path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))


class Server:
    def __init__(self, folder, name):
        self.folder, self.name, self.process = folder / name, name, None
        self.port, self.route, self.mqtt = free_port(), free_port(), free_port()

    def start(self, needs, peers):
        """`needs` is what `server-config` prints."""
        routes = ", ".join(f'"nats://127.0.0.1:{each.route}"' for each in peers)
        text = needs.replace("port: 1883", f"listen: 127.0.0.1:{self.mqtt}")
        text = text.replace("/var/lib/nats", str(self.folder)).replace("server_name: ", "# ")
        text += f"server_name: {self.name}\nlisten: 127.0.0.1:{self.port}\n"
        text += f"cluster {{ name: test, listen: 127.0.0.1:{self.route}, routes: [{routes}] }}\n" * (len(peers) > 1)
        self.run(text)

    def run(self, text):
        self.folder.mkdir(exist_ok=True)
        (path := self.folder / "nats.conf").write_text(text)
        self.process = subprocess.Popen([NATS, "-c", path, "-l", self.folder / "log"])

    def kill(self):
        self.process.kill()
        self.process.wait()


class Worker:
    def __init__(self, process, port, log):
        self.process, self.port, self._log = process, port, log

    @property
    def log(self):
        return self._log.read_text()

    async def said(self, text, seconds=120):
        await until(lambda: text in self.log or self.process.poll() is not None, seconds)
        assert text in self.log, self.log

    async def figures(self):
        """By name, and by the value of the label that has one."""
        figures = defaultdict(dict)
        for name, labels, value in re.findall(
            r"^trackerd_(\w+){(.*)} (\S+)", (await fetch(self.port, "metrics"))[1], re.M
        ):
            label = dict(re.findall(r'(\w+)="(.*?)"', labels))
            figures[name]["".join(each for key, each in label.items() if key != "tracker")] = float(value)
        return figures

    async def shows(self, name, value, seconds=60):
        """Figures about the whole cluster trail it by a heartbeat and a survey."""
        deadline = time.monotonic() + seconds
        while (found := (await self.figures())[name][""]) != value and time.monotonic() < deadline:
            await asyncio.sleep(0.1)
        assert found == value, name

    def signal(self, number):
        self.process.send_signal(number)


class Cluster:
    def __init__(self, folder, config, count):
        self.folder, self.servers = folder, [Server(folder, f"server-{number}") for number in range(count)]
        listeners = json.dumps([f"127.0.0.1:{each.mqtt}" for each in self.servers])
        self.config, self.workers = folder / config.name, []
        self.config.write_text(config.read_text().replace("[service]", f"[service]\nlisteners = {listeners}"))
        self.plan = Plan(load_config(self.config))
        self.address = Address("127.0.0.1", self.servers[0].mqtt)
        self.root = f"tracker/{self.plan.name}/"

    def worker(self, *options, config=None, login=""):
        number, port = len(self.workers), free_port()
        url = f"nats://{login}" + ",".join(f"127.0.0.1:{each.port}" for each in self.servers)
        options = "--broker", url, "--state-dir", self.folder / f"worker-{number}", "--http", port, *options
        with (log := self.folder / f"worker-{number}.log").open("w") as file:
            process = subprocess.Popen([*TRACKERD, "run", *map(str, (config or self.config, *options))], stderr=file)
        self.workers.append(Worker(process, port, log))
        return self.workers[-1]

    async def settled(self, workers, seconds=60):
        """Until these hold all the work between them, in fair shares."""
        async with asyncio.timeout(seconds):
            while True:
                assert all(each.process.poll() is None for each in workers)
                with suppress(aiohttp.ClientError):
                    held = [(await each.figures())["cluster_lag"] for each in workers]
                    keys, counts = [key for each in held for key in each], [*map(len, held)]
                    if len(keys) == len({*keys}) == self.plan.partitions + 1 and max(counts) - min(counts) <= 1:
                        return held
                await asyncio.sleep(0.1)

    @asynccontextmanager
    async def client(self):
        """Of the first server, which the tests leave alive."""
        async with AsyncExitStack() as stack:
            for last in [False] * 20 + [True]:
                with suppress(*() if last else [aiomqtt.MqttError]):
                    client = new_client(self.address, timeout=20)
                    client.pending_calls_threshold = 10**6
                    await stack.enter_async_context(client)
                    break
                await asyncio.sleep(0.5)
            yield client

    async def send(self, messages, qos=1, pause=0.0):
        """Pairs of a topic and a message. As a device does, it sends again what a lost connection left unanswered."""
        waiting = next(messages := iter(messages), None)
        while waiting:
            with suppress(aiomqtt.MqttError):
                async with self.client() as client:
                    while waiting:
                        await client.publish(waiting[0], json.dumps(waiting[1]), qos, timeout=6)
                        await asyncio.sleep(pause)
                        waiting = next(messages, None)

    @asynccontextmanager
    async def hearing(self, topic, qos=0):
        """A list that fills with the time, the topic less the tracker's prefix, and the message."""
        heard = []

        async def listen():
            async for message in client.messages:
                heard.append((time.monotonic(), message.topic.value.removeprefix(self.root), message))

        async with self.client() as client:
            await client.subscribe(self.root + topic, qos)
            listening = asyncio.create_task(listen())
            try:
                yield heard
            finally:
                listening.cancel()

    async def retained(self, topic):
        async with self.hearing(topic) as heard:
            with suppress(TimeoutError):
                await until(lambda: heard, 10)
            await asyncio.sleep(0.5)
        return {topic: message.payload for _, topic, message in heard}


async def eventually(running, topic, complaints, seconds=60):
    deadline = time.monotonic() + seconds
    while True:
        left = complaints(found) if (found := await running.retained(topic)) else "nothing is retained"
        if not left:
            return found
        assert time.monotonic() < deadline, left


@asynccontextmanager
async def cluster(folder, config, servers=3, change=lambda needs: needs, show=True):
    """`config` has a `[service]` table. With no `change`, the caller starts the servers."""
    if not NATS:
        skip_outside_ci("needs nats-server")
    running = Cluster(folder, config, servers)
    try:
        for server in running.servers if change else ():
            server.start(change(running.plan.server_config()), running.servers)
        yield running
    finally:
        for worker in running.workers:
            worker.signal(signal.SIGKILL)
            worker.process.wait()
            print(worker.log * show, end="")
        for server in running.servers:
            if server.process:
                server.kill()

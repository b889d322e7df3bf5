"""A daemon in a process of its own, and a client that talks to it through a broker."""

import asyncio
import json
from collections import defaultdict
from contextlib import asynccontextmanager

import aiohttp

from tests.support import TRACKERD, example, strict_json
from tracker.bus.clients import connect


async def until(condition, seconds=60):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.01)


@asynccontextmanager
async def daemon(*arguments):
    process = await asyncio.create_subprocess_exec(
        *TRACKERD, "run", *map(str, arguments), stderr=asyncio.subprocess.PIPE
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        print((await process.communicate())[1].decode())


async def logged(process, text):
    async with asyncio.timeout(180):
        while text not in (line := (await process.stderr.readline()).decode()):
            assert line, f"the daemon ended without saying {text!r}"
    return line


class Client:
    """Hears every output of one tracker; `heard` holds the payloads by topic, less the tracker's prefix."""

    def __init__(self, mqtt, name):
        self.mqtt, self.root, self.heard = mqtt, f"tracker/{name}/", defaultdict(list)

    async def listen(self):
        async for message in self.mqtt.messages:
            self.heard[message.topic.value.removeprefix(self.root)].append(message.payload)

    async def send(self, message, topic="obs", retain=False):
        payload = message if isinstance(message, bytes) else json.dumps(message)
        await self.mqtt.publish(self.root + topic, payload, qos=1, retain=retain)

    async def send_all(self, messages):
        """Twenty in flight at a time."""
        for first in range(0, len(messages), 20):
            await asyncio.gather(*map(self.send, messages[first : first + 20]))

    async def status(self, text):
        await until(lambda: self.heard["status"][-1:] == [text], seconds=180)

    def all(self, topic):
        return [strict_json(payload) for payload in self.heard[topic]]

    def last(self, topic):
        return strict_json(self.heard[topic][-1]) if self.heard[topic] else defaultdict(int)


@asynccontextmanager
async def client(address, name):
    async with connect(address) as mqtt:
        result = Client(mqtt, name)
        await mqtt.subscribe(
            [
                (result.root + topic, 0)
                for topic in ("posterior/+", "event/+", "model", "rejected", "status", "instance")
            ]
        )
        listening = asyncio.create_task(result.listen())
        try:
            yield result
        finally:
            listening.cancel()


@asynccontextmanager
async def service(address, config, *options):
    """A daemon that is online, and a client of it."""
    async with daemon(config, "--broker", address, *options) as process:
        await logged(process, "online at")
        async with client(address, config.stem) as user:
            await user.status(b"online")
            yield process, user


def variant(directory, name, more):
    path = directory / f"{name}.toml"
    path.write_text(example(name).read_text() + more)
    return path


async def fetch(port, page):
    async with aiohttp.ClientSession() as session, session.get(f"http://127.0.0.1:{port}/{page}") as response:
        return response.status, await response.text()

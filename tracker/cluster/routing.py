"""From an inlet to the logs of the partitions that its observations belong to."""

import asyncio
import itertools
import secrets
import time
from collections.abc import Callable, Sequence
from functools import partial

from nats.aio.msg import Msg

from tracker.cluster.bundles import Arrival
from tracker.cluster.commons import PROBE, Commons, insist
from tracker.cluster.leases import Lease
from tracker.cluster.plan import MQTT_PREFIX, MQTT_STREAM
from tracker.cluster.reader import Reader
from tracker.state.machine import APART

Bundle = Callable[[str, Sequence[Arrival]], dict[int, list[bytes]]]

_MOST_WAITING_BYTES = 2**26
_SECONDS_A_PARTITION, _LONGEST_ROUND = 0.005, 0.05


class Router:
    """It needs no fence: whoever routes a message acknowledges it only when it is in the logs, after all before it."""

    def __init__(self, commons: Commons, inlet: str, lease: Lease, bundle: Bundle) -> None:
        self._commons, self._inlet, self._lease, self._bundle = commons, inlet, lease, bundle
        self.reader = Reader(commons, MQTT_STREAM, MQTT_PREFIX + inlet, 0)
        self._unstored, self._bytes, self._news = list[Arrival](), 0, asyncio.Event()
        self._numbers, self._topic_for = itertools.count(), partial(commons.plan.topic_for, inlet)

    async def run(self) -> None:
        subscription = await self._commons.client.subscribe(self._inlet, cb=self._receive)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._route_stored())
                tasks.create_task(self._route_unstored())
        finally:
            await subscription.unsubscribe()

    async def _route_stored(self) -> None:
        """At QoS 1."""
        source = f"{self._inlet} {self._commons.mqtt_created}"
        async with self.reader.opened() as stored:
            while True:
                arrivals = [
                    Arrival(seq, topic, payload, arrival)
                    for seq, subject, payload, arrival in stored
                    if (topic := self._topic_for(subject.removeprefix(MQTT_PREFIX)))
                ]
                await self._forward(source, arrivals)
                await self.reader.acknowledge(self.reader.position)
                stored = await self.reader.take()

    async def _route_unstored(self) -> None:
        """At QoS 0, or from NATS's own clients."""
        source = secrets.token_hex(8)
        while True:
            await self._news.wait()
            self._news.clear()
            arrivals, self._unstored, self._bytes = self._unstored, [], 0
            await self._forward(source, arrivals)

    async def _receive(self, message: Msg) -> None:
        headers = message.headers or {}
        # After a pause, a successor has had these.
        if headers.get("Nmqtt-Pub", "0") != "0" or PROBE in headers or not self._lease.is_valid:
            return
        if not (topic := self._topic_for(message.subject)):
            return
        if self._bytes > _MOST_WAITING_BYTES:
            self._commons.incidents["dropped"] += 1
            return
        now = max(time.time(), self._unstored[-1].time + APART if self._unstored else 0)
        self._unstored.append(Arrival(next(self._numbers), topic, message.data, now))
        self._bytes += len(message.data) + len(topic)
        self._news.set()

    async def _forward(self, source: str, arrivals: list[Arrival]) -> None:
        """A bundle costs both sides as much as a hundred rows do, so a round of many lets more rows gather after it."""
        if not arrivals:
            return
        began, bundled = time.monotonic(), self._bundle(source, arrivals)
        await asyncio.gather(*itertools.starmap(self._append, bundled.items()))
        if len(bundled) > 1 and not self.reader.unread:
            await asyncio.sleep(began + min(_SECONDS_A_PARTITION * len(bundled), _LONGEST_ROUND) - time.monotonic())

    async def _append(self, partition: int, bundles: list[bytes]) -> None:
        """One at a time: a later one that overtook a lost one would hide it for good."""
        for each in bundles:
            await insist(partial(self._commons.jetstream.publish, self._commons.plan.log(partition), each))

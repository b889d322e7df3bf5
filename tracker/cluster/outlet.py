"""A worker's results, through whichever of the servers' MQTT listeners answers. Only there do they keep their QoS."""

import asyncio
import itertools
import logging
import math
import secrets
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from tracker.bus import terms
from tracker.bus.address import Address
from tracker.bus.outbound import Handlers, Outbound
from tracker.publish.outbox import Outbox
from tracker.topics import Message

log = logging.getLogger(__name__)

_MOST_UNANSWERED, _DRAIN_SECONDS, _HELD_UP_SECONDS, _DOUBT_SECONDS = 64, 3.0, 20.0, 30.0
_MOST_A_TICK_WHEN_BEHIND = 256


class Outlet:
    """A connection has one will, so there are two: for the worker's own status, and for the tracker's. A worker that
    hears the tracker called offline says otherwise, and so that stands only when none is left.
    """

    def __init__(self, outbox: Outbox, worker: str, may_speak: Callable[[], bool], incidents: Counter[str]) -> None:
        self.outbox, self._may_speak, self._incidents = outbox, may_speak, incidents
        self._topics = outbox.pipeline.topics
        self._status = f"{self._topics.status}/{worker}"
        self._connections: list[Outbound] = []
        self.connected, self._serving, self._gone = asyncio.Event(), False, False
        self._unanswered, self.connected_at = 0, time.monotonic()
        self._allowance = math.inf
        """Of posteriors, until the next tick."""
        self._cleared: dict[str, float] = {}
        """When, by topic."""
        self._retainer: str | None = None
        self._retain_again_at = math.inf

    async def stay_connected(self, listeners: list[Address], keepalive: int) -> None:
        """Raises TrackerError for what waiting cannot mend."""
        complaints, first = set(), secrets.randbelow(len(listeners))
        for address in itertools.islice(itertools.cycle(listeners), first, None):
            try:
                await self._serve(address, keepalive)
            except OSError as error:
                if (complaint := f"{address}: {error.strerror or error}") not in complaints:
                    log.warning("waiting for an MQTT listener (see service.listeners): %s", complaint)
                complaints.add(complaint)
            else:
                self._incidents["reconnect"] += 1
                log.warning("lost the connection to %s; reconnecting", address)
                complaints.clear()
            await asyncio.sleep(terms.FIRST_RETRY)

    def go_online(self) -> None:
        self._serving = True
        self.outbox.announce_status(online=True)
        self.outbox.notify(Message(self._status, b"online", 1, True))
        self.flush()

    async def go_offline(self) -> None:
        """Also the tracker, since workers that stop together cannot tell which is the last."""
        self._serving = False
        self.outbox.notify(Message(self._status, b"offline", 1, True))
        self.outbox.announce_status(online=False)
        await self.drain()
        self._gone = True

    async def drain(self) -> None:
        self._allowance = math.inf
        with suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                while self.connected.is_set() and (len(self.outbox) or not self._connections[0].idle):
                    self.flush()
                    await asyncio.sleep(0.01)

    def flush(self) -> None:
        for connection in self._connections[:1]:
            connection.flush()

    def tick(self, *, behind: bool = False) -> None:
        """Posteriors that observations are waiting to replace should not keep the servers from delivering those."""
        if behind and self._allowance <= 0:
            self.outbox.pipeline.posteriors.backlog.keep_only_newest()
        self._allowance = _MOST_A_TICK_WHEN_BEHIND if behind else math.inf
        for connection in self._connections:
            connection.tick()
        now = time.monotonic()
        self.connected_at = now if self.connected.is_set() else self.connected_at
        for topic in [*itertools.takewhile(lambda each: self._cleared[each] < now - _DOUBT_SECONDS, self._cleared)]:
            del self._cleared[topic]
        if now > self._retain_again_at:
            self._retain_again_at = math.inf
            self._retain_again()

    def note_retainer(self, server: str | None) -> None:
        """What was to be retained while the servers chose who stores it is lost, without a word. And what an earlier
        owner sent then can wait in its connection, and replace newer posteriors later.
        """
        if server != self._retainer:
            self._retainer, self._retain_again_at = server, time.monotonic() + _HELD_UP_SECONDS
            self._retain_again()

    def _retain_again(self) -> None:
        for topic in self._cleared:
            self.outbox.notify(Message(topic, b"", 1, True))
        self._cleared.clear()
        self.outbox.announce_all()
        if self._serving:
            self.go_online()

    async def _serve(self, address: Address, keepalive: int) -> None:
        results = Handlers(self._take, self._has_more, self.outbox.confirm, lambda *_: None, self._hear)
        silent = results._replace(take=lambda *_: [], more=bool, confirm=lambda _: None)
        wills = Message(self._status, b"offline", 1, True), self._topics.status_message(online=False)
        self.outbox.start_over()
        try:
            for will, handlers in zip(wills, (results, silent), strict=True):
                self._connections.append(Outbound(address, f"trackerd{secrets.token_hex(7)}", "3.1.1", will, handlers))
                await self._connections[-1].connect(keepalive)
            await self._connections[1].subscribe([(self._topics.status, 0)])
            self.connected.set()
            self._retain_again()
            lost = [each.lost for each in self._connections]
            for ended in (await asyncio.wait(lost, return_when=asyncio.FIRST_COMPLETED))[0]:
                ended.result()
        finally:
            self.connected.clear()
            while self._connections:
                self._connections.pop().close(politely=self._gone)

    def _take(self, most_posteriors: int, most_acknowledged: int) -> list[Message]:
        """A cluster replicates each retained message, and takes them far more slowly than sockets do. So after a few it
        is asked for an answer, and until then posteriors wait here, where newer ones can replace them.
        """
        if not self._may_speak():
            return []
        if self._unanswered >= _MOST_UNANSWERED:
            self._unanswered = 0
            self.outbox.notify(Message(self._topics.instance, b"", 1))
        most = min(most_posteriors, _MOST_UNANSWERED) * self._has_room()
        messages = self.outbox.take(most, min(most_acknowledged, _MOST_UNANSWERED), time.time())
        plain = sum(not each.qos for each in messages)
        self._unanswered, self._allowance = self._unanswered + plain, self._allowance - plain
        for each in messages:
            self._cleared.pop(each.topic, None)
            if each.retain and not each.payload:
                self._cleared[each.topic] = time.monotonic()
        return messages

    def _has_room(self) -> bool:
        return self.outbox.unanswered_notices < 2 and self._allowance > 0

    def _has_more(self) -> bool:
        return bool(self.outbox.pipeline.posteriors.backlog) and self._has_room() and self._may_speak()

    def _hear(self, _: str, payload: bytes) -> None:
        if self._serving and payload == b"offline":
            self.outbox.announce_status(online=True)
            self.flush()

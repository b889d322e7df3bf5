"""One subject of a stream, in order and with no gap, whoever else has drawn on its consumer."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import NamedTuple

from nats.aio.msg import Msg
from nats.js import errors

from tracker.cluster.commons import Commons, insist

_MOST_MESSAGES, _MOST_BYTES, _PULL_SECONDS, _LOOK_SECONDS = 512, 2**22, 0.5, 3.0


class Stored(NamedTuple):
    seq: int
    subject: str
    payload: bytes
    arrival: float


class Reader:
    """A consumer gives each message once, so what went to a dead worker or a lost connection would come again only
    much later, and out of order. Such a gap shows in the consumer's own count, and is read from the stream by number.
    """

    def __init__(self, commons: Commons, stream: str, subject: str, position: int) -> None:
        self._commons, self._stream, self._subject = commons, stream, subject
        self.position, self._count = position, 0
        self.unread = self._in_hand = 0
        self._behind_since: float | None = time.monotonic()
        self._arrived, self._news = list[Msg](), asyncio.Event()
        self._unacknowledged: dict[int, Msg] = {}
        self._owed, self._asked_at = 0, 0.0
        self._inbox, self._consumer = commons.client.new_inbox(), commons.consumer(subject)

    @property
    def lag(self) -> int:
        """Messages that are still to be dealt with, as far as it has heard."""
        return self.unread + self._in_hand

    @property
    def behind_seconds(self) -> float:
        """Since it last had nothing to do."""
        return 0.0 if self._behind_since is None else time.monotonic() - self._behind_since

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[list[Stored]]:
        """Gives what earlier readers took after the position, and did not acknowledge."""
        state = await insist(partial(self._commons.jetstream.consumer_info, self._stream, self._consumer))
        assert state.delivered
        assert state.ack_floor
        self.position, self._count = max(self.position, state.ack_floor.stream_seq), state.delivered.consumer_seq
        subscription = await self._commons.client.subscribe(self._inbox, cb=self._receive)
        try:
            yield await self._read_up_to(state.delivered.stream_seq if state.num_ack_pending else 0)
        finally:
            await subscription.unsubscribe()

    async def take(self) -> list[Stored]:
        """Waits for some."""
        taken, looked_at = list[Stored](), time.monotonic()
        while not taken:
            self._in_hand, self._behind_since = 0, self._behind_since if self.unread else None
            await self._ask()
            with suppress(TimeoutError):
                async with asyncio.timeout(_PULL_SECONDS):
                    await self._news.wait()
            self._news.clear()
            arrived, self._arrived = self._arrived, []
            for message in arrived:
                about = message.metadata
                seq, self.unread, self._count = about.sequence.stream, about.num_pending, self._count + 1
                self._unacknowledged[seq] = message
                if about.sequence.consumer != self._count:
                    taken += await self._read_up_to(seq - 1 if seq > self.position else None)
                self._count = about.sequence.consumer
                if seq > self.position:
                    taken.append(Stored(seq, message.subject, message.data, about.timestamp.timestamp()))
                    self.position = seq
            if not taken and time.monotonic() > looked_at + _LOOK_SECONDS:
                # No later message may ever show that the last ones were lost.
                taken, looked_at = await self._read_up_to(None), time.monotonic()
                self.unread *= bool(taken)
        self._in_hand, self._behind_since = len(taken), self._behind_since or time.monotonic()
        return taken

    async def acknowledge(self, position: int) -> None:
        """Lets the server forget all up to here. What was read by number follows when it is delivered again."""
        for seq in [seq for seq in self._unacknowledged if seq <= position]:
            await self._unacknowledged.pop(seq).ack()

    async def _ask(self) -> None:
        if not self._arrived and (self._owed <= 0 or time.monotonic() > self._asked_at + _PULL_SECONDS):
            self._owed, self._asked_at = _MOST_MESSAGES, time.monotonic()
            most_bytes = max(_MOST_BYTES, 2 * self._commons.client.max_payload)
            request = {"batch": _MOST_MESSAGES, "max_bytes": most_bytes, "expires": int(1e9 * _PULL_SECONDS)}
            subject = f"$JS.API.CONSUMER.MSG.NEXT.{self._stream}.{self._consumer}"
            await self._commons.client.publish(subject, json.dumps(request).encode(), self._inbox)

    async def _receive(self, message: Msg) -> None:
        """One with no reply subject says that a request has ended."""
        if message.reply:
            self._arrived.append(message)
            self._owed -= 1
        elif (message.headers or {}).get("Status") == "409":
            self._owed = 0
        else:
            return
        self._news.set()

    async def _read_up_to(self, last: int | None) -> list[Stored]:
        """With no `last`, as many as one request would give."""
        found = list[Stored]()
        with suppress(errors.NotFoundError):
            while len(found) < _MOST_MESSAGES if last is None else self.position < last:
                get = partial(
                    self._commons.jetstream.get_msg, self._stream, self.position + 1, self._subject, next=True
                )
                message = await insist(get)
                assert message.seq
                assert message.time
                found.append(Stored(message.seq, message.subject or "", message.data or b"", message.time.timestamp()))
                self.position = message.seq
        return found

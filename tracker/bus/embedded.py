"""The broker that runs inside trackerd when no other is given."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from amqtt.adapters import StreamReaderAdapter, StreamWriterAdapter
from amqtt.broker import Broker

from tracker.bus.address import LOOPBACK, Address, usable_port

_OFFERS_VERSION_5, _WRONG_VERSION = b"\x00\x04MQTT\x05", b"\x20\x02\x00\x01"
_SHUTDOWN_SECONDS = 3.0


class _Reread(StreamReaderAdapter):  # type: ignore[misc]
    """A stream whose `head` has been looked at."""

    def __init__(self, head: bytes, rest: asyncio.StreamReader) -> None:
        super().__init__(rest)
        self._head, self._rest = head, rest

    async def read(self, n: int = -1) -> bytes:
        if self._rest.at_eof():
            # amqtt is about to cancel the tasks of what it has read, which may not have had a turn yet.
            await asyncio.sleep(0)
        count = len(self._head) if n < 0 else n
        taken, self._head = self._head[:count], self._head[count:]
        return taken + bytes(await super().read(max(n - len(taken), -1)))


class _Broker(Broker):  # type: ignore[misc]
    async def _publish_retained_messages_for_subscription(self, subscription: tuple[str, int], session: Any) -> None:
        # amqtt sends a new client the retained messages of everyone's subscriptions. A one-shot publisher then
        # closes its socket on unread data, and the reset takes its own message with it.
        if any(subscriber is session for subscriber, _ in self._subscriptions.get(subscription[0], ())):
            await super()._publish_retained_messages_for_subscription(subscription, session)

    async def _client_message_loop(self, session: Any, handler: Any) -> None:
        # amqtt drops the messages that a client has queued, acknowledged or not, as soon as it has left.
        has_left = handler.wait_disconnect

        async def has_left_nothing_behind() -> Any:
            goodbye = await has_left()
            while not session.delivered_message_queue.empty():
                await asyncio.sleep(0)
            return goodbye

        handler.wait_disconnect = has_left_nothing_behind
        await super()._client_message_loop(session, handler)

    async def stream_connected(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, listener_name: str
    ) -> None:
        # A client that hangs up in the handshake would otherwise be logged with a traceback.
        with suppress(OSError, EOFError):
            head = await reader.readexactly(2)
            while head[-1] & 0x80 and len(head) < 5:
                head += await reader.readexactly(1)
            head += await reader.readexactly(len(_OFFERS_VERSION_5))
            if not head.endswith(_OFFERS_VERSION_5):
                await self.external_connected(_Reread(head, reader), StreamWriterAdapter(writer), listener_name)
            else:
                # amqtt would misread the rest and never answer, and the client would wait before it fell back.
                writer.write(_WRONG_VERSION)
        # amqtt's own closing gives up at an error on the socket, and leaves it open.
        writer.close()


@asynccontextmanager
async def embedded_broker(port: int, host: str = LOOPBACK) -> AsyncIterator[Address]:
    """amqtt, with no passwords and nothing stored; port 0 is any free one."""
    port = usable_port(port, host)
    # amqtt logs a warning or a traceback for every client that leaves abruptly or offers MQTT 5.
    logging.getLogger("amqtt").setLevel(logging.CRITICAL)
    logging.getLogger("transitions").setLevel(logging.CRITICAL)
    broker = _Broker(
        {
            "listeners": {"default": {"type": "tcp", "bind": f"{host}:{port}"}},
            "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
        }
    )
    await broker.start()
    try:
        yield Address(LOOPBACK if host == "0.0.0.0" else host, port, versions=("3.1.1",), keeps_sessions=False)
        # amqtt acknowledges a message before it passes it on, and drops what is queued when it stops.
        await asyncio.sleep(0.2)
    finally:
        # From Python 3.12 it waits for every connection to close, which a silent one never does.
        with suppress(TimeoutError):
            await asyncio.wait_for(broker.shutdown(), _SHUTDOWN_SECONDS)

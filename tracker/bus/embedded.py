"""The broker that runs inside trackerd when no other is given."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from amqtt.broker import Broker

from tracker.bus.address import LOOPBACK, Address, usable_port


class _Broker(Broker):  # type: ignore[misc]
    async def _publish_retained_messages_for_subscription(self, subscription: tuple[str, int], session: Any) -> None:
        # amqtt sends a new client the retained messages of everyone's subscriptions. A one-shot publisher then
        # closes its socket on unread data, and the reset takes its own message with it.
        if any(subscriber is session for subscriber, _ in self._subscriptions.get(subscription[0], ())):
            await super()._publish_retained_messages_for_subscription(subscription, session)

    async def stream_connected(self, *arguments: Any, **keywords: Any) -> None:
        # A client that hangs up in the handshake would otherwise be logged with a traceback.
        with suppress(OSError, EOFError):
            await super().stream_connected(*arguments, **keywords)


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
        await broker.shutdown()

"""The broker that runs inside trackerd when no other is given."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from amqtt.broker import Broker

from tracker.bus.address import Address
from tracker.errors import TrackerError

_LOOPBACK = "127.0.0.1"


@asynccontextmanager
async def embedded_broker(port: int) -> AsyncIterator[Address]:
    """amqtt on loopback; port 0 is any free one."""
    try:
        with socket.create_server((_LOOPBACK, port)) as probe:
            port = probe.getsockname()[1]
    except OSError:
        raise TrackerError(
            f"the embedded broker cannot listen on port {port}; if a broker is there already, pass"
            f" --broker {Address(_LOOPBACK, port)}, or else set service.embedded_port"
        ) from None
    # amqtt logs a warning or a traceback for every client that leaves abruptly or offers MQTT 5.
    logging.getLogger("amqtt").setLevel(logging.CRITICAL)
    logging.getLogger("transitions").setLevel(logging.CRITICAL)
    broker = Broker(
        {
            "listeners": {"default": {"type": "tcp", "bind": f"{_LOOPBACK}:{port}"}},
            "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
        }
    )
    await broker.start()
    try:
        yield Address(_LOOPBACK, port, may_speak_5=False)
        # amqtt acknowledges a message before it passes it on, and drops what is queued when it stops.
        await asyncio.sleep(0.2)
    finally:
        await broker.shutdown()

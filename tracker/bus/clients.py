"""Ordinary clients of a broker, on aiomqtt."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Any

import aiomqtt

from tracker.bus.address import Address
from tracker.errors import TrackerError
from tracker.topics import Message

_IN_FLIGHT = 20


def new_client(address: Address, **settings: Any) -> aiomqtt.Client:
    return aiomqtt.Client(
        address.host,
        address.port,
        username=address.username,
        password=address.password,
        tls_context=address.tls,
        transport="websockets" if address.websockets else "tcp",
        websocket_path=address.path if address.websockets else None,
        socket_options=None if address.websockets else [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        **settings,
    )


@asynccontextmanager
async def connect(address: Address) -> AsyncIterator[aiomqtt.Client]:
    client = new_client(address)
    client.pending_calls_threshold = 2 * _IN_FLIGHT
    try:
        async with client:
            yield client
    except aiomqtt.MqttError as error:
        raise TrackerError(f"the broker at {address}: {error}") from None


async def publish_on_time(
    client: aiomqtt.Client, topic: str, observations: Iterable[dict[str, Any]], encode: Callable[[Any], bytes]
) -> None:
    """Publish each observation at QoS 1 when the clock reaches its `t`; those in the past go out at once."""
    await publish_when_due(client, ((each["t"], Message(topic, encode(each), qos=1)) for each in observations))


async def publish_when_due(client: aiomqtt.Client, messages: Iterable[tuple[float, Message]]) -> None:
    sending: list[asyncio.Task[None]] = []
    try:
        for due, message in messages:
            if len(sending) == _IN_FLIGHT:
                await sending.pop(0)
            if (wait := due - time.time()) > 0:
                await asyncio.sleep(wait)
            sending.append(asyncio.create_task(client.publish(*message)))
        await asyncio.gather(*sending)
    finally:
        for task in sending:
            task.cancel()
        await asyncio.gather(*sending, return_exceptions=True)

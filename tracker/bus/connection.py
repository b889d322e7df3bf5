"""The daemon's connection to a broker: paho, driven from the asyncio loop.

aiomqtt wraps the same client, but acknowledges a message on arrival and then either queues it without
bound or drops it. Here a message is acknowledged once it is absorbed, and the socket is read only as fast
as that happens.
"""

import asyncio
import socket
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from paho.mqtt import client as mqtt
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from tracker.bus.address import Address
from tracker.errors import TrackerError
from tracker.topics import Message

_KEEPALIVE = 30
_REPLY_SECONDS = 15.0
_VERSION_5_SECONDS = 2.0
"""A broker without MQTT 5 may never answer it, as amqtt does not."""
_MESSAGES_A_TURN, _BYTES_A_TURN = 512, 2**20
_POSTERIORS_A_TURN = 256
_UNACKNOWLEDGED = 20
_REFUSED_LOGINS = ("Bad user name or password", "Not authorized")


class HandshakeError(ConnectionError):
    """The broker took the socket but not the MQTT connection, as one does that lacks the protocol's version."""


class Handlers(NamedTuple):
    receive: Callable[[str, bytes, bool], None]
    """Takes a topic, a payload, and whether the message was retained."""
    absorb: Callable[[], None]
    """Finishes with all that was received; after it the messages are acknowledged."""
    take: Callable[[int, int], list[Message]]
    """Gives messages to send, with limits on how many posteriors and how many at QoS 1."""


class Connection:
    """One attempt, from `open` until it is lost or closed."""

    def __init__(self, address: Address, client_id: str, will: Message, handlers: Handlers, *, version_5: bool) -> None:
        self._address, self._handlers, self._version_5 = address, handlers, version_5
        self._loop = asyncio.get_running_loop()
        self._lost: asyncio.Future[None] = self._loop.create_future()
        self._reply: asyncio.Future[list[ReasonCode]] = self._loop.create_future()
        self._received: list[tuple[int, int]] = []
        self._received_bytes = 0
        self._unacknowledged: deque[mqtt.MQTTMessageInfo] = deque()
        self._most_unacknowledged = _UNACKNOWLEDGED
        self._descriptor: int | None = None
        self._ready = self._awaiting_room = False

        protocol = MQTTProtocolVersion.MQTTv5 if version_5 else MQTTProtocolVersion.MQTTv311
        self._client = client = mqtt.Client(
            CallbackAPIVersion.VERSION2, client_id, protocol=protocol, manual_ack=True, reconnect_on_failure=False
        )
        client.username_pw_set(address.username, address.password)
        client.will_set(*will)
        client.on_connect, client.on_subscribe, client.on_message = (
            self._on_connect,
            self._on_subscribe,
            self._on_message,
        )
        client.on_socket_close = self._on_socket_close
        # With this callback set, paho writes only when `flush` asks it to.
        client.on_socket_register_write = lambda *_: None

    async def open(self, topics: list[str]) -> None:
        """Connect and subscribe. Raises OSError if another attempt may succeed, and TrackerError if not."""
        properties = None
        if self._version_5:
            # A broker drops what overflows its queue for a client, but not what it may have in flight.
            properties = Properties(PacketTypes.CONNECT)
            properties.ReceiveMaximum = 65535
        address = self._address
        await asyncio.to_thread(self._client.connect, address.host, address.port, _KEEPALIVE, properties=properties)
        connected: Any = self._client.socket()
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._descriptor = descriptor = connected.fileno()
        self._loop.add_reader(descriptor, self._read)

        [answer] = await self._await_reply(_VERSION_5_SECONDS if self._version_5 else _REPLY_SECONDS)
        if answer.getName() in _REFUSED_LOGINS:
            raise TrackerError(f"{address} refused the login: {answer}")
        if answer.is_failure:
            raise HandshakeError(str(answer))
        self._client.subscribe([(topic, 1) for topic in topics])
        for topic, answer in zip(topics, await self._await_reply(_REPLY_SECONDS), strict=True):
            if answer.is_failure:
                raise TrackerError(f"{address} refused the subscription to {topic}: {answer}")
        self._ready = True

    async def keep_alive(self) -> None:
        """Returns when the connection is lost."""
        while not self._lost.done():
            await asyncio.wait([self._lost], timeout=1)
            self._client.loop_misc()
            self.flush()
        self._lost.result()

    @property
    def idle(self) -> bool:
        """Whether all that was handed over is written, and acknowledged if it needs to be."""
        return not self._client.want_write() and not self._unacknowledged

    def flush(self) -> None:
        """Send one turn's worth; the loop calls again while there may be more, and reads in between."""
        if self._descriptor is None:
            return
        while self._unacknowledged and self._unacknowledged[0].is_published():
            self._unacknowledged.popleft()
        self._client.loop_write()
        messages = []
        if self._ready and not self._client.want_write():
            messages = self._handlers.take(_POSTERIORS_A_TURN, self._most_unacknowledged - len(self._unacknowledged))
            for message in messages:
                sent = self._client.publish(*message)
                if message.qos:
                    self._unacknowledged.append(sent)
            self._client.loop_write()
        self._await_room(len(messages) >= _POSTERIORS_A_TURN or self._client.want_write())

    def close(self) -> None:
        """Say goodbye if all is sent. Otherwise just hang up, which makes the broker publish the will."""
        if self._ready and self.idle:
            self._client.disconnect()
            self._client.loop_write()
        self._on_socket_close()
        if connected := self._client.socket():
            connected.close()

    async def _await_reply(self, seconds: float) -> list[ReasonCode]:
        self.flush()
        either: list[asyncio.Future[Any]] = [self._reply, self._lost]
        await asyncio.wait(either, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        reply, self._reply = self._reply, self._loop.create_future()
        if not reply.done():
            raise HandshakeError("it did not answer as an MQTT broker does")
        return reply.result()

    def _read(self) -> None:
        try:
            for count in range(_MESSAGES_A_TURN):
                self._client.loop_read()
                if len(self._received) <= count or self._received_bytes > _BYTES_A_TURN:
                    break
            if self._received:
                self._handlers.absorb()
                for packet_id, qos in self._received:
                    self._client.ack(packet_id, qos)
                self._received, self._received_bytes = [], 0
            self.flush()
        except Exception as error:
            # asyncio would log it and call again; `keep_alive` raises it instead, and the service restarts.
            if not self._lost.done():
                self._lost.set_exception(error)
            self._on_socket_close()

    def _await_room(self, wanted: bool) -> None:
        if self._descriptor is not None and wanted != self._awaiting_room:
            self._awaiting_room = wanted
            if wanted:
                self._loop.add_writer(self._descriptor, self.flush)
            else:
                self._loop.remove_writer(self._descriptor)

    def _on_connect(self, _: Any, __: Any, ___: Any, answer: ReasonCode, properties: Properties | None) -> None:
        # paho does not heed the broker's limit itself.
        self._most_unacknowledged = min(_UNACKNOWLEDGED, getattr(properties, "ReceiveMaximum", _UNACKNOWLEDGED))
        self._reply.set_result([answer])

    def _on_subscribe(self, _: Any, __: Any, ___: int, answers: list[ReasonCode], ____: Any) -> None:
        self._reply.set_result(answers)

    def _on_message(self, _: Any, __: Any, message: mqtt.MQTTMessage) -> None:
        self._received.append((message.mid, message.qos))
        self._received_bytes += len(message.payload)
        self._handlers.receive(message.topic, bytes(message.payload), message.retain)

    def _on_socket_close(self, *_: Any) -> None:
        if self._descriptor is not None:
            self._await_room(False)
            self._loop.remove_reader(self._descriptor)
            self._descriptor, self._ready = None, False
            if not self._lost.done():
                self._lost.set_result(None)

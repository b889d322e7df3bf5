"""A connection of the daemon's to a broker: paho, driven from the asyncio loop.

aiomqtt wraps the same client, but acknowledges a message on arrival and then either queues it without bound or
drops it. Here the socket is read only as fast as its messages are dealt with.
"""

import asyncio
import socket
import ssl
from typing import Any

from paho.mqtt import client as mqtt
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from tracker.bus import terms
from tracker.bus.address import Address

_PACKETS_A_TURN = 512
_CORK = getattr(socket, "TCP_CORK", None)


class HandshakeError(ConnectionError):
    """The broker took the socket but not the MQTT connection, as one does that lacks the protocol's version."""


class Connection:
    """One attempt, from `connect` until it is lost or closed."""

    def __init__(self, address: Address, client_id: str, version: str, *, persistent: bool) -> None:
        self._address, self._version_5, self._persistent = address, version == "5", persistent
        self._loop = asyncio.get_running_loop()
        self.lost: asyncio.Future[None] = self._loop.create_future()
        self.reason = ""
        """Why the broker ended it, if it said."""
        self._reply: asyncio.Future[list[ReasonCode]] = self._loop.create_future()
        self._packets = 0
        self._descriptor: int | None = None
        self._socket: socket.socket | None = None
        self._connected = self._awaiting_room = self._paused = False

        self._client = client = mqtt.Client(
            CallbackAPIVersion.VERSION2,
            client_id,
            clean_session=None if self._version_5 else not persistent,
            protocol=MQTTProtocolVersion.MQTTv5 if self._version_5 else MQTTProtocolVersion.MQTTv311,
            transport="websockets" if address.websockets else "tcp",
            manual_ack=True,
            reconnect_on_failure=False,
        )
        client.username_pw_set(address.username, address.password)
        client.ws_set_options(address.path)
        if address.tls:
            client.tls_set_context(address.tls)
        client.on_connect, client.on_subscribe = self._on_connect, self._on_subscribe
        client.on_unsubscribe = self._on_subscribe
        client.on_disconnect, client.on_socket_close = self._on_disconnect, self._on_socket_close
        # With this callback set, paho writes only when it is asked to.
        client.on_socket_register_write = lambda *_: None

    async def connect(self, keepalive: int, properties: Properties | None = None) -> None:
        """Raises OSError if another attempt may succeed, and TrackerError if not."""
        address, options = self._address, dict[str, Any]()
        if self._version_5:
            options = {"clean_start": not self._persistent, "properties": properties}
        try:
            await asyncio.to_thread(self._client.connect, address.host, address.port, keepalive, **options)
        except ssl.SSLCertVerificationError as error:
            raise terms.untrusted(address, error) from None
        connected: Any = self._client.socket()
        self._descriptor = descriptor = connected.fileno()
        # Under WebSockets paho's own has no options.
        self._socket = socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._loop.add_reader(descriptor, self._read)

        [answer] = await self._await_reply(terms.patience(may_fall_back=self._version_5 and len(address.versions) > 1))
        terms.check_login(address, answer)
        if answer.is_failure:
            raise HandshakeError(str(answer))
        self._connected = True

    async def subscribe(self, topics: list[tuple[str, Any]]) -> list[ReasonCode]:
        self._client.subscribe(topics)
        return await self._await_reply(terms.REPLY_SECONDS)

    async def unsubscribe(self, topics: list[str]) -> None:
        self._client.unsubscribe(topics)
        await self._await_reply(terms.REPLY_SECONDS)

    def tick(self) -> None:
        """About once a second. A broker that has gone silent is noticed here."""
        if self._descriptor is not None:
            self._client.loop_misc()
            self.flush()

    @property
    def idle(self) -> bool:
        """Whether all that was handed over is written."""
        return not self._client.want_write()

    def flush(self) -> None:
        if self._descriptor is not None:
            self._write()
            self._await_room(self._client.want_write())

    def close(self, *, politely: bool = False) -> None:
        """Without a goodbye the broker publishes the will."""
        if politely and self._connected and self.idle:
            self._client.disconnect()
            self._client.loop_write()
        self._on_socket_close()
        if connected := self._client.socket():
            connected.close()

    def _write(self) -> None:
        """paho sends each packet by itself. Corked, they share segments, and the broker wakes once for them all."""
        if self._client.want_write():
            self._cork(True)
            self._client.loop_write()
            self._cork(False)

    def _cork(self, corked: bool) -> None:
        if self._socket and _CORK:
            self._socket.setsockopt(socket.IPPROTO_TCP, _CORK, corked)

    def _before_reading(self) -> None:
        pass

    def _after_reading(self) -> None:
        self.flush()

    def _has_enough(self) -> bool:
        return False

    def _pause(self, paused: bool) -> None:
        if self._descriptor is not None and paused != self._paused:
            self._paused = paused
            if paused:
                self._loop.remove_reader(self._descriptor)
            else:
                self._loop.add_reader(self._descriptor, self._read)
                self._loop.call_soon(self._read)

    async def _await_reply(self, seconds: float) -> list[ReasonCode]:
        """It may stand behind a session's whole backlog, so only silence counts against the broker."""
        self.flush()
        either: list[asyncio.Future[Any]] = [self._reply, self.lost]
        before = -1
        while not (self._reply.done() or self.lost.done()) and (self._packets > before or self._paused):
            before = self._packets
            await asyncio.wait(either, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        reply, self._reply = self._reply, self._loop.create_future()
        if not reply.done():
            if self.lost.done():
                self.lost.result()
            hint = "; does it want a client certificate?" * bool(self._address.tls)
            raise HandshakeError(self.reason or f"it did not answer as an MQTT broker does{hint}")
        return reply.result()

    def _read(self) -> None:
        if self._descriptor is None or self._paused:
            return
        try:
            self._before_reading()
            for _ in range(_PACKETS_A_TURN):
                before = self._packets
                self._client.loop_read()
                if self._packets == before or self._descriptor is None or self._has_enough():
                    break
            self._after_reading()
            # What TLS has already decrypted does not make the socket readable.
            if self._address.tls and (connected := self._client.socket()) and connected.pending():  # type: ignore[attr-defined]
                self._loop.call_soon(self._read)
        except Exception as error:
            # asyncio would log it and call again; the daemon raises it instead, and the service restarts.
            if not self.lost.done():
                self.lost.set_exception(error)
            self._on_socket_close()

    def _await_room(self, wanted: bool) -> None:
        if self._descriptor is not None and wanted != self._awaiting_room:
            self._awaiting_room = wanted
            if wanted:
                self._loop.add_writer(self._descriptor, self.flush)
            else:
                self._loop.remove_writer(self._descriptor)

    def _on_connect(self, _: Any, __: Any, flags: Any, answer: ReasonCode, properties: Properties | None) -> None:
        self._reply.set_result([answer])

    def _on_subscribe(self, _: Any, __: Any, ___: int, answers: list[ReasonCode], ____: Any) -> None:
        self._reply.set_result(answers)

    def _on_disconnect(self, _: Any, __: Any, flags: Any, reason: ReasonCode, ___: Any) -> None:
        if flags.is_disconnect_packet_from_server or reason.getName() == "Keep alive timeout":
            self.reason = str(reason)

    def _on_socket_close(self, *_: Any) -> None:
        if self._descriptor is not None:
            self._await_room(False)
            self._loop.remove_reader(self._descriptor)
            self._descriptor, self._connected = None, False
        if self._socket:
            self._socket.close()
            self._socket = None
        if not self.lost.done():
            self.lost.set_result(None)

"""The connection that observations arrive on. It has one to itself, so that it can stop reading."""

from collections.abc import Callable
from typing import Any

from paho.mqtt import client as mqtt
from paho.mqtt.subscribeoptions import SubscribeOptions

from tracker.bus import terms
from tracker.bus.address import Address
from tracker.bus.connection import Connection
from tracker.ingest.messages import LARGEST_MESSAGE
from tracker.state.deliveries import Deliveries, Delivery

_BYTES_A_TURN = 2**20


class Inbound(Connection):
    """`absorb` takes a turn's messages and says whether they are safe. If not, they are offered again by `retry`,
    and until then nothing is read or acknowledged.
    """

    def __init__(
        self, address: Address, client_id: str, version: str, seen: Deliveries, absorb: Callable[[list[Delivery]], bool]
    ) -> None:
        super().__init__(address, client_id, version, persistent=address.keeps_sessions)
        self._seen, self._absorb = seen, absorb
        self.held: list[Delivery] = []
        self._to_acknowledge: list[int] = []
        self._bytes, self._resumed = 0, False
        self._client.on_message = self._on_message

    async def open(self, keepalive: int) -> None:
        await self.connect(keepalive, terms.lasting_session())

    async def listen_to(self, topics: list[str]) -> None:
        options = SubscribeOptions(1, retainHandling=SubscribeOptions.RETAIN_SEND_IF_NEW_SUB) if self._version_5 else 1
        terms.check_subscriptions(self._address, topics, await self.subscribe([(topic, options) for topic in topics]))

    def retry(self) -> None:
        if self._paused:
            self._after_reading()

    def stop_reading(self) -> None:
        self._absorb = lambda _: False
        self._pause(True)

    def _has_enough(self) -> bool:
        return self._bytes > _BYTES_A_TURN

    def _after_reading(self) -> None:
        safe = not self.held or self._absorb(self.held)
        if safe:
            for packet_id in self._to_acknowledge:
                self._client.ack(packet_id, 1)
            self.held, self._to_acknowledge, self._bytes = [], [], 0
        self._pause(not safe)
        self.flush()

    def _on_connect(self, _: Any, __: Any, flags: Any, *rest: Any) -> None:
        self._resumed = flags.session_present
        self._seen.reconnected(resumed=self._resumed)
        super()._on_connect(_, __, flags, *rest)

    def _on_message(self, _: Any, __: Any, message: mqtt.MQTTMessage) -> None:
        # Of a message that will be refused for its size, one byte too many is proof enough.
        payload, packet_id = bytes(message.payload[: LARGEST_MESSAGE + 1]), message.mid if message.qos else 0
        delivery = Delivery(message.topic, payload, bool(message.retain), packet_id)
        self._packets, self._bytes = self._packets + 1, self._bytes + len(payload) + len(delivery.topic)
        if packet_id:
            self._to_acknowledge.append(packet_id)
        # Under MQTT 3.1.1 each subscription brings the retained messages again, which the session has had.
        old = delivery.retained and self._resumed and not (self._version_5 or message.dup)
        if not (old or self._seen.is_repeat(delivery, dup=bool(message.dup))):
            self.held.append(delivery)

"""The connection that results leave on."""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from paho.mqtt import client as mqtt
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from tracker.bus.address import Address
from tracker.bus.connection import Connection
from tracker.topics import Message

_POSTERIORS_A_TURN = 256
_UNACKNOWLEDGED = 256


class Handlers(NamedTuple):
    take: Callable[[int, int], list[Message]]
    """Gives messages to send, with limits on how many posteriors and how many at QoS 1."""
    more: Callable[[], bool]
    """Whether posteriors are still waiting."""
    confirm: Callable[[int], None]
    """Is told how many more of those at QoS 1 the broker has acknowledged."""
    refused: Callable[[str, str], None]
    """Takes a topic on which the broker would not publish, and why."""
    hear: Callable[[str, bytes], None]


class Outbound(Connection):
    def __init__(self, address: Address, client_id: str, version: str, will: Message, handlers: Handlers) -> None:
        super().__init__(address, client_id, version, persistent=False)
        self._handlers = handlers
        self._unacknowledged: deque[int] = deque()
        self._topics: dict[int, str] = {}
        self._most_unacknowledged = _UNACKNOWLEDGED
        self._client.will_set(*will)
        self._client.max_inflight_messages_set(0)
        self._client.on_message = self._on_message

    @property
    def idle(self) -> bool:
        return super().idle and not self._unacknowledged

    def flush(self) -> None:
        """Send one turn's worth; the loop calls again while there may be more, and reads in between."""
        if self._descriptor is None:
            return
        self._write()
        if self._connected and not self._client.want_write():
            for message in self._handlers.take(
                _POSTERIORS_A_TURN, self._most_unacknowledged - len(self._unacknowledged)
            ):
                # paho numbers messages at QoS 0 too, and would refuse an id that is still in use.
                while (sent := self._client.publish(*message)).rc == mqtt.MQTT_ERR_QUEUE_SIZE:
                    pass
                if message.qos:
                    self._unacknowledged.append(sent.mid)
                    self._topics[sent.mid] = message.topic
            self._write()
        self._await_room((self._connected and self._handlers.more()) or self._client.want_write())

    def _before_reading(self) -> None:
        # Only now. paho would call it too, and slowly, as it writes each message at QoS 0.
        self._client.on_publish = self._on_publish

    def _after_reading(self) -> None:
        self._client.on_publish, count = None, 0
        while self._unacknowledged and self._unacknowledged[0] not in self._topics:
            self._unacknowledged.popleft()
            count += 1
        self._handlers.confirm(count)
        # Not at once: each event's acknowledgement would give posteriors a second turn, at the input's expense.
        self._await_room(True)

    def _on_connect(self, _: Any, __: Any, flags: Any, answer: ReasonCode, properties: Properties | None) -> None:
        # paho does not heed the broker's limit itself.
        self._most_unacknowledged = min(_UNACKNOWLEDGED, getattr(properties, "ReceiveMaximum", _UNACKNOWLEDGED))
        super()._on_connect(_, __, flags, answer, properties)

    def _on_publish(self, _: Any, __: Any, packet_id: int, answer: ReasonCode, ___: Any) -> None:
        if topic := self._topics.pop(packet_id, None):
            self._packets += 1
            if answer.is_failure:
                self._handlers.refused(topic, str(answer))

    def _on_message(self, _: Any, __: Any, message: mqtt.MQTTMessage) -> None:
        if not message.retain:
            self._handlers.hear(message.topic, bytes(message.payload))

"""Telling a message that the broker sends again from a new one, whatever is in it."""

import zlib
from typing import NamedTuple

import numpy as np

_PACKET_IDS = 2**16


class Delivery(NamedTuple):
    topic: str
    payload: bytes
    retained: bool
    packet_id: int
    """0 at QoS 0."""


class Deliveries:
    """After a reconnection a broker first sends, in order and marked DUP, all that it has no acknowledgement for.

    Some of those we hold, and they are the last that we took. The rest we never read, and may look just like a
    message of long ago that had the same packet id: so only the last half of the ids' range counts, and only in order.
    """

    def __init__(self, packet_ids: int = _PACKET_IDS) -> None:
        self.table = np.zeros((packet_ids, 2), np.int64)
        """By packet id, the count of its latest message and that one's checksum. Row 0 has the count of all."""
        self._after = np.inf

    def add(self, deliveries: list[Delivery]) -> None:
        cells = self.table.ravel().data
        for delivery in deliveries:
            if place := 2 * delivery.packet_id:
                cells[0] = cells[place] = cells[0] + 1
                cells[place + 1] = _checksum(delivery)

    def reconnected(self, *, resumed: bool) -> None:
        self._after = max(self.table[0, 0] - _PACKET_IDS // 2, 0) if resumed else np.inf

    def is_repeat(self, delivery: Delivery, *, dup: bool) -> bool:
        if self._after == np.inf or not delivery.packet_id:
            return False
        count, checksum = self.table[delivery.packet_id]
        repeat = bool(dup and count > self._after and checksum == _checksum(delivery))
        self._after = count if repeat else np.inf
        return repeat


def _checksum(delivery: Delivery) -> int:
    return zlib.crc32(delivery.payload, zlib.crc32(delivery.topic.encode()))

"""A tracker's posteriors and events, for programs that consume them. It needs no engine."""

import asyncio
import logging
import re
import ssl
import time
from collections.abc import AsyncGenerator, Iterable
from dataclasses import replace

from pydantic import ValidationError

from tracker.bus.address import LOOPBACK, Address
from tracker.bus.listener import Listener
from tracker.bus.mailbox import Mailbox
from tracker.errors import ObservationError, TrackerError
from tracker.ingest.ids import id_text
from tracker.ingest.messages import decode
from tracker.messages import Event, Posterior
from tracker.topics import Message, Topics

log = logging.getLogger(__name__)

_CATCH_UP_EVERY, _MOST_TURNS = 0.01, 4


def subscribe(
    name: str,
    broker: str = f"mqtt://{LOOPBACK}",
    *,
    ids: str | int | Iterable[str | int] | None = None,
    posteriors: bool = True,
    events: bool = True,
    session: str | None = None,
    tls: ssl.SSLContext | None = None,
) -> AsyncGenerator[Posterior | Event, None]:
    """Each target's newest posterior, and from then on each posterior and event of the tracker of this name.

    It waits for the broker, and reconnects. A refused login, certificate or subscription raises TrackerError.
    A consumer that falls behind gets every event, and of the posteriors each target's newest.
    Under a `session` name, the broker keeps each event until the program has asked for the message after it, and so
    also those that wait when it ends, or come while it is not running.
    """
    address = Address.parse(broker)
    if tls and not address.tls:
        raise TrackerError(f"tls is given, and {address} is not encrypted; use mqtts or wss")
    results = Results(name, [ids] if isinstance(ids, str | int) else ids, posteriors=posteriors, events=events)
    return follow(replace(address, tls=tls or address.tls), results, session)


class Results:
    """The topics of some of a tracker's results, and how to read them."""

    def __init__(
        self, name: str, ids: Iterable[str | int] | None, *, posteriors: bool = True, events: bool = True
    ) -> None:
        self.name, self.topics = name, topics_named(name)
        try:
            chosen = None if ids is None else list(map(id_text, ids))
        except ValueError as error:
            raise TrackerError(str(error)) from None
        self.filters: dict[str, int] = {}
        for wanted, qos, every, one in (
            (events, 1, self.topics.all_events, self.topics.event),
            (posteriors, 0, self.topics.all_posteriors, self.topics.posterior),
        ):
            if wanted:
                self.filters |= dict.fromkeys([every] if chosen is None else map(one, chosen), qos)
        if not self.filters:
            raise TrackerError("there is nothing to subscribe to: no ids, or neither posteriors nor events")
        self._junk = 0

    def read(self, message: Message) -> Posterior | Event | None:
        """None for what someone else has published there, which is logged ever more rarely."""
        kind = Event if self.topics.is_event(message.topic) else Posterior
        try:
            return kind.model_validate(decode(message.payload))
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            cause = f"{'.'.join(map(str, first['loc'])) or 'the message'!a:.80}: {first['msg']}"
        except ObservationError as error:
            cause = str(error)
        self._junk += 1
        if self._junk.bit_count() == 1:
            name = kind.__name__.lower()
            log.warning("passed over what is no %s on %.200a (%d so far): %s", name, message.topic, self._junk, cause)
        return None


def topics_named(name: str) -> Topics:
    if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
        raise TrackerError(f"a tracker's name has only letters, digits, - and _, got {name!r:.80}")
    return Topics(name)


async def follow(
    address: Address, results: Results, session: str | None = None
) -> AsyncGenerator[Posterior | Event, None]:
    mailbox, news = Mailbox(results.topics.is_event, unacknowledged=bool(session)), asyncio.Event()

    def take(message: Message) -> None:
        mailbox.put(message, time.monotonic())
        news.set()
        if mailbox.fullness >= 1 and not listener.is_held:
            log.warning("the consumer is far behind, so events are left with the broker until it has caught up")
            listener.hold(True)

    listener, caught_up = Listener(address, results.filters, take, session=session), 0.0
    async with listener as running:
        running.add_done_callback(lambda _: news.set())
        while mailbox or not running.done():
            listener.acknowledge(mailbox.done)
            if not mailbox:
                news.clear()
                await news.wait()
                caught_up = time.monotonic()
                continue
            if result := results.read(mailbox.take(time.monotonic())):
                yield result
            if listener.is_held and mailbox.fullness < 0.5:
                listener.hold(False)
            if time.monotonic() > caught_up + _CATCH_UP_EVERY:
                await _catch_up(listener)
                caught_up = time.monotonic()


async def _catch_up(listener: Listener) -> None:
    """The socket is read only in turns of the loop, and a consumer that never awaits would give it none."""
    for _ in range(_MOST_TURNS):
        before = listener.received
        # In a turn, this task runs before the socket is read.
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        if listener.received == before:
            return

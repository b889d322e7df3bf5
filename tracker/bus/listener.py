"""A subscription on aiomqtt that outlasts its connections."""

import asyncio
import logging
import math
import secrets
import ssl
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import aiomqtt
from aiomqtt.exceptions import MqttConnectError
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from tracker.bus import terms
from tracker.bus.address import Address
from tracker.bus.clients import new_client
from tracker.topics import Message

log = logging.getLogger(__name__)

_KEEPALIVE_SECONDS, _NAMELESS_SECONDS, _PARTING_SECONDS = 15, 3600, 3.0
_MESSAGES_A_TURN = 250
_UNHEARD = logging.Logger("aiomqtt", logging.CRITICAL + 1)
"""paho logs each failed read of a lost connection, which is reported here once."""
_NEVER_SUBSCRIBED = "tracker/parting"


class Listener:
    """Hands `take` each message before it is acknowledged, which under a `session` name is left to `acknowledge`.
    `filters` gives each topic's QoS.

    An MQTT 5 broker keeps a session between connections, and lets it expire. Under 3.1.1 one that is abandoned would
    fill up for good, so there it takes a `session` name. With `retained_once`, a session that is resumed is not sent
    the retained messages again. `connected` is called at each connection, before the subscription.
    """

    def __init__(
        self,
        address: Address,
        filters: Mapping[str, int],
        take: Callable[[Message], None],
        *,
        session: str | None = None,
        retained_once: bool = False,
        connected: Callable[[], None] = lambda: None,
    ) -> None:
        self._address, self._filters, self._take, self._connected = address, filters, take, connected
        self._session, self._retained_once = session, retained_once
        self._client_id = session or f"trackerd{secrets.token_hex(7)}"
        self._versions = address.versions
        self._wanted, self._held = asyncio.Event(), asyncio.Event()
        self._wanted.set()
        self._fault: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.subscribed = asyncio.Event()
        self.received = 0
        self._paho: Any = None
        self._owed = OrderedDict[int, int]()
        """By packet id, the number of each message that this connection has yet to acknowledge."""

    def acknowledge(self, count: int) -> None:
        """The first so many that were received. Those of a lost connection come again."""
        while self._owed and next(iter(self._owed.values())) <= count:
            self._paho.ack(self._owed.popitem(last=False)[0], 1)
            # Now, since the consumer may be about to hold the loop.
            self._paho.loop_write()

    @property
    def is_held(self) -> bool:
        return self._held.is_set()

    def hold(self, held: bool) -> None:
        """Leave the broker, and what it has with it, or come back. aiomqtt has no other way to stop reading."""
        (self._held if held else self._wanted).set()
        (self._wanted if held else self._held).clear()

    async def __aenter__(self) -> "asyncio.Task[None]":
        """The task ends only by raising: TrackerError for what waiting cannot mend, or whatever `take` raised."""
        # A generator here could be closed at the loop's end before its user, who would then meet a RuntimeError.
        self._task = asyncio.create_task(self._stay_connected())
        return self._task

    async def __aexit__(self, raised: type[BaseException] | None, *_: object) -> None:
        self._task.cancel()
        with suppress(asyncio.CancelledError):
            await self._task
        if self._fault.done() and not raised:
            self._fault.result()

    async def _stay_connected(self) -> None:
        delay, complaint = terms.FIRST_RETRY, ""
        while await self._wanted.wait():
            began = time.monotonic()
            try:
                async with self._connection() as client:
                    complaint = ""
                    await self._listen(client)
            except aiomqtt.MqttError as error:
                if complaint != (complaint := "the connection was lost" if self.subscribed.is_set() else str(error)):
                    log.warning("waiting for the broker at %s: %s", self._address, complaint)
                self.subscribed.clear()
                # Two clients of one session evict each other at once, and should not do so in a tight loop.
                lasted = time.monotonic() - began > 2 * terms.LONGEST_RETRY
                await asyncio.sleep(delay := terms.FIRST_RETRY if lasted else delay)
                delay = min(2 * delay, terms.LONGEST_RETRY)
            self.subscribed.clear()

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[aiomqtt.Client]:
        for version in self._versions:
            try:
                client = await self._open(version)
                break
            except aiomqtt.MqttError as error:
                # aiomqtt raises one class for all that goes wrong with the socket, with the cause as its context.
                if isinstance(cause := error.__context__, ssl.SSLCertVerificationError):
                    raise terms.untrusted(self._address, cause) from None
                if isinstance(error, MqttConnectError) and isinstance(error.rc, ReasonCode):
                    terms.check_login(self._address, error.rc)
                if version == self._versions[-1] or (isinstance(cause, OSError) and cause.errno):
                    raise
        # To fall back later, on a broker that is merely slow, would end the session.
        self._versions = (version,)
        try:
            yield client
        finally:
            with suppress(aiomqtt.MqttError):
                await client.__aexit__(None, None, None)

    async def _open(self, version: str) -> aiomqtt.Client:
        hear, settings = self._hear, dict[str, Any](clean_session=not self._session)

        class Straight(asyncio.Queue[aiomqtt.Message]):
            """aiomqtt's own queue either has no bound, or drops messages that it acknowledges."""

            def put_nowait(self, item: aiomqtt.Message) -> None:
                hear(item)

        if version == "5":
            properties = terms.lasting_session(terms.SESSION_SECONDS if self._session else _NAMELESS_SECONDS)
            settings = {"protocol": aiomqtt.ProtocolVersion.V5, "clean_start": False, "properties": properties}
        client = new_client(
            self._address,
            identifier=self._client_id,
            keepalive=_KEEPALIVE_SECONDS,
            timeout=terms.patience(may_fall_back=version != self._versions[-1]),
            queue_type=Straight,
            logger=_UNHEARD,
            **settings,
        )
        self._paho = client._client
        self._owed.clear()
        self._paho.manual_ack_set(bool(self._session))
        self._read_in_runs(self._paho)
        _await_room_only_when_due(self._paho)

        def hang_up(opening: asyncio.Future[Any]) -> None:
            # aiomqtt leaves the socket open after a handshake that is given up, and its callback would then raise.
            if not opening.cancelled():
                opening.exception()
            client._client.on_disconnect = None
            client._client.disconnect()

        opening = asyncio.ensure_future(client.__aenter__())
        try:
            await asyncio.wait([opening])
            return opening.result()
        except BaseException:
            opening.add_done_callback(hang_up)
            # Its thread cannot be stopped, and the hanging up takes a few turns of a loop that may be about to close.
            await asyncio.wait([opening], timeout=terms.FIRST_RETRY)
            await asyncio.sleep(0.01)
            raise

    def _read_in_runs(self, paho: Any) -> None:
        """aiomqtt would take a turn of the loop for each message."""
        read_one = paho.loop_read

        def read_run() -> None:
            for _ in range(_MESSAGES_A_TURN):
                before = self.received
                read_one()
                if self.received == before or self.is_held:
                    return

        paho.loop_read = read_run

    async def _listen(self, client: aiomqtt.Client) -> None:
        """Returns when it is held."""
        self._connected()
        # No message comes this way, so it only ever raises, when the connection is lost.
        lost = asyncio.ensure_future(anext(client.messages))
        work: list[asyncio.Future[Any]] = [lost, asyncio.ensure_future(self._subscribe_until_held(client))]
        try:
            for ended in (await asyncio.wait([*work, self._fault], return_when=asyncio.FIRST_COMPLETED))[0]:
                ended.result()
        except asyncio.CancelledError:
            # The answer shows that the broker has read all that was sent before, which a mere close could lose. Without
            # a session it then keeps nothing more.
            leaving = [_NEVER_SUBSCRIBED] if self._session else list(self._filters)
            work.append(parting := asyncio.ensure_future(client.unsubscribe(leaving)))
            await asyncio.wait([parting, lost], timeout=_PARTING_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            raise
        finally:
            for each in work:
                each.cancel()
            await asyncio.gather(*work, return_exceptions=True)

    async def _subscribe_until_held(self, client: aiomqtt.Client) -> None:
        once = self._retained_once and self._versions == ("5",)
        wanted: Any = [
            (topic, SubscribeOptions(qos, retainHandling=SubscribeOptions.RETAIN_SEND_IF_NEW_SUB) if once else qos)
            for topic, qos in self._filters.items()
        ]
        # The answer may stand behind a session's whole backlog, and the keepalive notices a silent broker.
        answers: Any = await client.subscribe(wanted, timeout=math.inf)
        terms.check_subscriptions(self._address, list(self._filters), answers)
        self.subscribed.set()
        await self._held.wait()

    def _hear(self, message: aiomqtt.Message) -> None:
        self.received += 1
        if self._session and message.qos:
            self._owed.setdefault(message.mid, self.received)
        try:
            self._take(Message(message.topic.value, message.payload, message.qos, bool(message.retain)))
        except Exception as error:
            # aiomqtt would take it for a lost connection.
            if not self._fault.done():
                self._fault.set_exception(error)


def _await_room_only_when_due(paho: Any) -> None:
    """aiomqtt begins to wait for room a turn later. If all is written by then, it never ends, and takes a core."""
    loop = asyncio.get_running_loop()

    def begin() -> None:
        if paho.want_write() and paho.socket():
            loop.add_writer(paho.socket().fileno(), paho.loop_write)

    paho.on_socket_register_write = lambda *_: loop.call_soon_threadsafe(begin)

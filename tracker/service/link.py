"""The daemon's tie to its broker: two connections that are opened, lost and opened again together."""

import asyncio
import logging
import secrets
import time
from collections import Counter
from collections.abc import Callable
from functools import partial

from tracker.bus import terms
from tracker.bus.address import Address
from tracker.bus.connection import HandshakeError
from tracker.bus.inbound import Inbound
from tracker.bus.outbound import Handlers, Outbound
from tracker.errors import TrackerError
from tracker.publish.outbox import Outbox
from tracker.state.deliveries import Deliveries, Delivery
from tracker.state.directory import ENTITIES, SUBSCRIPTIONS, Directory
from tracker.topics import Topics

log = logging.getLogger(__name__)

_LONGEST_RETRY_IN_A_CLASH = 60.0
_SHORT_LIVED, _GRACE_SECONDS = 130.0, 0.25
_GREETING_SECONDS = 60.0
_DRAIN_SECONDS = 3.0


class Link:
    def __init__(
        self,
        outbox: Outbox,
        directory: Directory,
        seen: Deliveries,
        absorb: Callable[[list[Delivery]], bool],
        incidents: Counter[str],
    ) -> None:
        self._outbox, self._client_id, self._seen, self._absorb = outbox, directory.client_id(), seen, absorb
        self._directory, self._incidents = directory, incidents
        self._reloaded = asyncio.Event()
        self.online = asyncio.Event()
        self._inbound: Inbound | None = None
        self._outbound: Outbound | None = None
        self._instance, self._greeted_at = secrets.token_hex(8), -_GREETING_SECONDS
        self._leaving = False
        outbox.entities.inherit(directory.topics(ENTITIES), partial(directory.note_topics, ENTITIES))

    async def stay_connected(self, address: Address, keepalive: int) -> None:
        """Raises TrackerError for what waiting cannot mend."""
        delay, complaint, evictions = terms.FIRST_RETRY, "", 0
        while True:
            try:
                seconds, reason, evicted = await self._serve(address, keepalive)
            except OSError as error:
                if complaint != (complaint := str(error.strerror or error)):
                    log.warning("waiting for the broker at %s: %s", address, complaint)
                delay = min(2 * delay, terms.LONGEST_RETRY)
            else:
                self._incidents["reconnect"] += 1
                log.warning("lost the connection to %s%s; reconnecting", address, reason and f" ({reason})")
                complaint, evictions = "", (evictions * (seconds < _SHORT_LIVED) + 1) * evicted
                delay = min(terms.FIRST_RETRY * 2 ** min(evictions, 10), _LONGEST_RETRY_IN_A_CLASH)
                if evictions > 1:
                    self._incidents["clash"] += 1
                    log.error(
                        "a clash: another daemon seems to have the client id %s, from a copy of this state directory",
                        self._client_id,
                    )
            await asyncio.sleep(delay)

    @property
    def is_held(self) -> bool:
        """Whether messages wait at the broker because the daemon cannot take them."""
        return bool(self._inbound and self._inbound.held)

    @property
    def _topics(self) -> Topics:
        return self._outbox.pipeline.topics

    def follow_reload(self) -> None:
        self._reloaded.set()

    def tick(self) -> None:
        for connection in filter(None, (self._inbound, self._outbound)):
            connection.tick()
        if self._inbound:
            self._inbound.retry()

    def flush(self) -> None:
        if self._outbound:
            self._outbound.flush()

    async def go_offline(self) -> None:
        """Take no more, send what is waiting, and say so."""
        if self._inbound:
            self._inbound.stop_reading()
        if self.online.is_set():
            await self._drain()
            self._leaving = True
            self._outbox.announce_status(online=False)
            await self._drain()

    async def _serve(self, address: Address, keepalive: int) -> tuple[float, str, bool]:
        """Returns for how long it was online, the broker's reason for ending that, and whether it was evicted."""
        try:
            outbound, version = await self._open_outbound(address, keepalive)
            self._outbox.start_over()
            inbound = self._inbound = Inbound(address, self._client_id, version, self._seen, self._absorb)
            await inbound.open(keepalive)
            subscribed = await self._subscribe(inbound, [])
            # Only to notice another daemon; a broker may well refuse it.
            await outbound.subscribe([(self._topics.status, 0), (self._topics.instance, 0)])
            await self._listen_to_home_assistant(outbound)
            self._outbox.announce_status(online=True)
            self._outbox.announce_instance(self._instance)
            outbound.flush()
            self.online.set()
            feed = "".join(
                f"; listening to {each}" for each in subscribed if not each.startswith(self._topics.observations)
            )
            log.info("online at %s: send observations to %s%s", address, self._topics.observations, feed)
            following = asyncio.create_task(self._follow_reloads(inbound, outbound, subscribed))
            began = time.monotonic()
            try:
                ends = [inbound.lost, outbound.lost, following]
                for ended in (await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED))[0]:
                    ended.result()
            finally:
                following.cancel()
            # A broker that goes away ends both connections; a client that takes the session ends only the one.
            self.online.clear()
            await asyncio.wait([outbound.lost], timeout=_GRACE_SECONDS)
            evicted = not (outbound.lost.done() or inbound.held or inbound.reason == "Keep alive timeout")
            return time.monotonic() - began, inbound.reason or outbound.reason, evicted
        finally:
            self._close()

    async def _subscribe(self, inbound: Inbound, subscribed: list[str]) -> list[str]:
        """The broker's session outlives a config, so what it may still hold is written down, to be dropped later."""
        wanted, usual = self._topics.inputs, [self._topics.observations + "/#"]
        known = self._directory.topics(SUBSCRIPTIONS) or usual
        if added := [topic for topic in wanted if topic not in known]:
            self._directory.note_topics(SUBSCRIPTIONS, [*known, *added])
        if new := [topic for topic in wanted if topic not in subscribed]:
            await inbound.listen_to(new)
        if dropped := [topic for topic in known if topic not in wanted]:
            await inbound.unsubscribe(dropped)
            self._directory.note_topics(SUBSCRIPTIONS, wanted)
        return wanted

    async def _listen_to_home_assistant(self, outbound: Outbound) -> None:
        if section := self._outbox.pipeline.config.home_assistant:
            [answer] = await outbound.subscribe([(section.status_topic, 0)])
            if answer.is_failure:
                log.warning("cannot hear Home Assistant start: %s is refused: %s", section.status_topic, answer)

    async def _follow_reloads(self, inbound: Inbound, outbound: Outbound, subscribed: list[str]) -> None:
        while True:
            await self._reloaded.wait()
            self._reloaded.clear()
            await self._listen_to_home_assistant(outbound)
            if self._topics.inputs != subscribed:
                try:
                    subscribed = await self._subscribe(inbound, subscribed)
                    log.info("listening to %s", ", ".join(subscribed))
                except TrackerError as error:
                    log.error("%s; mend feed.topics and reload, or the next connection will end the daemon", error)
                    self._incidents["bad_config"] += 1

    async def _open_outbound(self, address: Address, keepalive: int) -> tuple[Outbound, str]:
        outbox, will = self._outbox, self._topics.status_message(online=False)
        handlers = Handlers(
            lambda posteriors, others: outbox.take(posteriors, others, time.time()),
            lambda: len(outbox.pipeline.posteriors.backlog) > 0,
            self._confirm,
            lambda topic, why: log.error("%s refuses what is published on %s: %s", address, topic, why),
            self._hear,
        )
        versions = list(address.versions)
        while True:
            version = versions.pop(0)
            outbound = self._outbound = Outbound(address, f"trackerd{self._instance[:14]}", version, will, handlers)
            try:
                await outbound.connect(keepalive)
                return outbound, version
            except HandshakeError:
                if not versions:
                    raise
                outbound.close()

    def _close(self) -> None:
        self.online.clear()
        if self._inbound and (dropped := sum(not each.packet_id for each in self._inbound.held)):
            log.warning("dropped %d messages at QoS 0 that could not be taken before the connection ended", dropped)
            self._incidents["dropped"] += dropped
        for connection in filter(None, (self._inbound, self._outbound)):
            connection.close(politely=self._leaving or connection is self._inbound)
        self._inbound = self._outbound = None

    def _confirm(self, count: int) -> None:
        self._outbox.confirm(count)
        if count and self._inbound:
            self._inbound.retry()

    def _hear(self, topic: str, payload: bytes) -> None:
        if self._leaving or not self.online.is_set():
            return
        stranger = topic == self._topics.instance and payload != self._instance.encode()
        section = self._outbox.pipeline.config.home_assistant
        if section and topic == section.status_topic and payload == b"online":
            self._outbox.entities.resend()
        elif topic == self._topics.status and payload == b"offline":
            # Another daemon's will, or the late one of our own last connection.
            self._outbox.announce_status(online=True)
        elif stranger and time.monotonic() > self._greeted_at + _GREETING_SECONDS:
            self._greeted_at, name = time.monotonic(), self._outbox.pipeline.config.name
            self._incidents["clash"] += 1
            log.error("a clash: another daemon on this broker is named %s too, and their posteriors will mix", name)
            self._outbox.announce_instance(self._instance)

    async def _drain(self) -> None:
        deadline = time.monotonic() + _DRAIN_SECONDS
        while self._outbound and (len(self._outbox) or not self._outbound.idle) and time.monotonic() < deadline:
            self._outbound.flush()
            await asyncio.sleep(0.005)

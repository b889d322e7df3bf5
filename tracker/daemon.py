"""The service: a pipeline between a broker, a learner process and a state directory."""

import asyncio
import gc
import logging
import secrets
import time
from contextlib import suppress
from pathlib import Path

from tracker.bus.address import Address
from tracker.bus.connection import Connection, Handlers, HandshakeError
from tracker.config.schema import Config
from tracker.learner import Learner
from tracker.pipeline import Pipeline, format_counts
from tracker.publish.outbox import Outbox
from tracker.state.parameters import ParameterStore

log = logging.getLogger(__name__)

_FIRST_RETRY, _LONGEST_RETRY = 0.25, 5.0
_DRAIN_SECONDS = 3.0
_REPORT_SECONDS = 60.0


class Daemon:
    def __init__(self, config: Config, learner: Learner | None, state_dir: Path | None) -> None:
        self._store = ParameterStore(state_dir, config) if state_dir else None
        self.pipeline = Pipeline(config, refits_inline=False)
        self.online = asyncio.Event()
        self._outbox = Outbox(self.pipeline)
        self._learner = learner
        self._absorbed = asyncio.Event()
        self._connection: Connection | None = None
        self._client_id = f"trackerd-{config.name}-{secrets.token_hex(4)}"
        tracking = self.pipeline.tracking
        if self._store and tracking.schedule:
            tracking.adopt(self._store.load(tracking.configured) or tracking.parameters)
            tracking.schedule.wait_to_match(tracking.parameters)
        # The compiler's hundreds of thousands of objects would make each full collection a pause.
        gc.freeze()

    async def run(self, address: Address, stop: asyncio.Event) -> None:
        """Serve until `stop` is set, then send what is waiting and go offline."""
        work = [self._stay_connected(address), self._report_overload()]
        if self._learner:
            work.append(self._learn(self._learner))
        tasks = [*map(asyncio.create_task, work), asyncio.create_task(stop.wait())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
            await self._go_offline()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            if self._learner:
                self._learner.close()
        log.info("stopped: %s", format_counts(self.pipeline.counts()))

    async def _stay_connected(self, address: Address) -> None:
        if self._learner:
            await self._learner.ready()
        topics, delay, version_5, complaint = self.pipeline.topics, _FIRST_RETRY, address.may_speak_5, ""
        handlers = Handlers(self._receive, self._absorb, self._outbox.take)
        while True:
            will = topics.status_message(online=False)
            self._connection = connection = Connection(address, self._client_id, will, handlers, version_5=version_5)
            try:
                await connection.open(topics.inputs)
                self._outbox.announce_model()
                self._outbox.announce_status(online=True)
                connection.flush()
                self.online.set()
                log.info("online at %s: send observations to %s", address, topics.observations)
                delay, complaint = _FIRST_RETRY, ""
                await connection.keep_alive()
                log.warning("lost the connection to %s; reconnecting", address)
            except OSError as error:
                if isinstance(error, HandshakeError) and version_5:
                    version_5 = False
                    continue
                if complaint != (complaint := str(error.strerror or error)):
                    log.warning("waiting for the broker at %s: %s", address, complaint)
            finally:
                self.online.clear()
                connection.close()
            await asyncio.sleep(delay)
            delay, version_5 = min(2 * delay, _LONGEST_RETRY), address.may_speak_5

    def _receive(self, topic: str, payload: bytes, retained: bool) -> None:
        topics = self.pipeline.topics
        # amqtt sends a new client the retained messages of other clients' subscriptions.
        if topics.is_input(topic):
            # A retained message may be of any age, so its arrival says nothing of its time.
            self.pipeline.receive(topic, payload, topics.id_in(topic), None if retained else time.time())

    def _absorb(self) -> None:
        while self.pipeline.unabsorbed:
            now = time.time()
            for refusal in self.pipeline.advance(now):
                self._outbox.reject(refusal, now)
        self._absorbed.set()

    async def _learn(self, learner: Learner) -> None:
        tracking = self.pipeline.tracking
        while await self._absorbed.wait():
            self._absorbed.clear()
            if not (job := tracking.take_job()):
                continue
            began = time.monotonic()
            if parameters := await learner.refit(job):
                if self._store:
                    await asyncio.to_thread(self._store.save, parameters)
                tracking.adopt(parameters)
                self._outbox.announce_model()
                self._flush()
            # Resting as long as it worked holds learning to half a core.
            await asyncio.sleep(min(time.monotonic() - began, _LONGEST_RETRY))

    async def _report_overload(self) -> None:
        reported = 0
        while True:
            await asyncio.sleep(_REPORT_SECONDS)
            if (merged := self.pipeline.backlog.merged) > reported:
                log.warning("under load, %d posteriors gave way to newer ones of the same target", merged - reported)
            reported = merged

    async def _go_offline(self) -> None:
        if self.online.is_set():
            await self._drain()
            self._outbox.announce_status(online=False)
            await self._drain()

    async def _drain(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                while self.online.is_set() and self._connection and (len(self._outbox) or not self._connection.idle):
                    self._flush()
                    await asyncio.sleep(0.005)

    def _flush(self) -> None:
        if self._connection:
            self._connection.flush()

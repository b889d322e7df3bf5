"""The service: a pipeline between a broker, a learner process and a state directory."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from tracker.bus.address import Address
from tracker.config.schema import Config
from tracker.errors import ConfigError
from tracker.learning.scenes import SceneJob
from tracker.learning.schedule import Job
from tracker.pipeline import Pipeline, format_counts
from tracker.publish.outbox import MOST_EVENTS, Outbox
from tracker.scan_pipeline import pipeline_of
from tracker.service import systemd
from tracker.service.learner import Learner
from tracker.service.link import Link
from tracker.service.reports import keep_reporting
from tracker.service.shared import Gauges, Reloads, calm_collector, refit_when_due, run_until_one_ends, ticks
from tracker.state.deliveries import Delivery
from tracker.state.directory import Directory
from tracker.state.store import Store

log = logging.getLogger(__name__)


class Daemon:
    def __init__(self, config: Config, learner: Learner | None, directory: Directory) -> None:
        self.incidents = Counter[str]()
        self.store = Store(directory, config, self.incidents)
        self.blocked: str | None = None
        """Why the journal cannot be written, while it cannot."""
        self.preparing = False
        """Whether a thread, which cannot be stopped, is building a reloaded config."""
        self._service, self._directory, self._learner = config.service, directory, learner
        self._outbox = Outbox(self.pipeline)
        self.link = Link(self._outbox, directory, self.store.state.deliveries, self._absorb, self.incidents)
        self._absorbed, self._ready = asyncio.Event(), asyncio.Event()
        self._learning: asyncio.Task[None] | None = None
        calm_collector()

    @property
    def pipeline(self) -> Pipeline:
        return self.store.state.pipeline

    @property
    def trouble(self) -> str | None:
        if self.blocked:
            return f"cannot write its journal: {self.blocked}"
        return None if self.link.online.is_set() else "has no broker"

    def gauges(self) -> Gauges:
        return {
            "online": ("Whether it is connected and subscribed.", self.link.online.is_set()),
            "journal_blocked": ("Whether the journal cannot be written.", bool(self.blocked)),
            "journal_bytes": ("What the journal holds since the last checkpoint.", self.store.journal_bytes),
            "checkpoint_age_seconds": (
                "How long the journal has gone uncut.",
                time.monotonic() - self.store.checkpointed_at,
            ),
        }

    def peers(self) -> list[dict[str, Any]]:
        return []

    async def run(self, address: Address, stop: asyncio.Event, reloads: Reloads) -> None:
        """Serve until `stop` is set, then send what is waiting, go offline and write a checkpoint."""
        work = self._connect(address), self._keep_time(), keep_reporting(self), self._reload(reloads), self._leave(stop)
        try:
            await run_until_one_ends(*work)
        finally:
            self._stop_learning()
        self._journalled(lambda: self.store.tick(time.time()))
        self.store.tend_checkpoints(finally_=True)
        log.info("stopped: %s", format_counts(self.pipeline.counts()))

    async def _leave(self, stop: asyncio.Event) -> None:
        await stop.wait()
        systemd.notify("STOPPING=1")
        await self.link.go_offline()

    async def _connect(self, address: Address) -> None:
        if self._learner:
            await self._learner.ready()
            self._start_learning(self._learner)
        if (feed := self.pipeline.config.feed) and feed.is_foreign and not feed.topics:
            log.info("only the tracker's own messages are read; for those with the fields of [feed], set feed.topics")
        self._ready.set()
        systemd.notify("READY=1")
        await self.link.stay_connected(address, self._service.keepalive_seconds)

    def _absorb(self, deliveries: list[Delivery]) -> bool:
        """Whether they are safe."""
        pipeline, now = self.pipeline, time.time()

        # What is no input is journalled only if the broker may send it again, since that is known by its order.
        kept = [each for each in deliveries if each.packet_id or pipeline.topics.is_input(each.topic)]
        if not kept:
            return True

        def absorb() -> None:
            for refusal in self.store.absorb(kept, now):
                self._outbox.reject(refusal, now)

        if len(pipeline.roster.events) > MOST_EVENTS or not self._journalled(absorb):
            return False
        self._absorbed.set()
        self.link.flush()
        return True

    def _journalled(self, change: Callable[[], None]) -> bool:
        before = self.store.records
        try:
            change()
        except OSError as error:
            if not self.blocked:
                log.error(
                    "cannot write the journal in %s: %s; nothing is acknowledged until it can be",
                    self._directory.path,
                    error.strerror,
                )
            self.blocked = str(error.strerror)
            return False
        if self.blocked and self.store.records > before:
            log.info("the journal can be written again")
            self.blocked = None
        return True

    async def _keep_time(self) -> None:
        async for elapsed, whole_second in ticks():
            if self.link.online.is_set() and not self.link.is_held:
                self.pipeline.roster.clock += elapsed
            if whole_second:
                probe = bool(self.blocked) and not self.link.is_held
                self._journalled(partial(self.store.tick, time.time(), probe=probe))
            self.store.tend_checkpoints()
            if self.link.online.is_set():
                self.pipeline.posteriors.release(time.time())
            self.link.tick()
            if self._learning and self._learning.done():
                self._learning.result()

    def _start_learning(self, learner: Learner) -> None:
        async def refit(job: Job | SceneJob) -> None:
            if (parameters := await learner.refit(job)) and self._journalled(partial(self.store.adopt, parameters)):
                self._outbox.announce_model()
                self.link.flush()

        self._learner = learner
        self._learning = asyncio.create_task(refit_when_due(self, self._absorbed, learner, refit))

    def _stop_learning(self) -> None:
        if self._learning:
            self._learning.cancel()
        if self._learner:
            self._learner.close()
        self._learning = self._learner = None

    async def _reload(self, reloads: Reloads) -> None:
        # A reload replaces the learner, which the start may still be waiting for.
        await self._ready.wait()
        while True:
            load = await reloads.get()
            try:
                # A new kind of model must be compiled, and tracking goes on meanwhile.
                self.preparing = True
                new = await asyncio.to_thread(self._prepare, load)
            except Exception as error:
                log.error("the config is not reloaded, and the running one stays: %s", error)
                self.incidents["bad_config"] += 1
                self.preparing = False
                continue
            self.preparing = False
            if not self._journalled(partial(self.store.reconfigure, new)):
                log.error("the config is not reloaded, since the journal cannot be written; send SIGHUP again later")
            else:
                self._stop_learning()
                if new.config.learning.enabled:
                    self._start_learning(Learner(new.config))
                self._outbox.pipeline = new
                self._outbox.announce_all()
                self.link.follow_reload()
                log.info("reloaded the config, with %d targets", len(new.roster.present))

    def _prepare(self, load: Callable[[], Config]) -> Pipeline:
        config = load()
        if config.name != self.pipeline.config.name:
            raise ConfigError("name: another name is another tracker, and takes a restart")
        if config.service != self._service:
            log.warning("changes to [service] take effect at the next restart")
        return pipeline_of(config, refits_inline=False)

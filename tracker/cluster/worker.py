"""A worker: the one pipeline, between the partitions that it holds on NATS and an MQTT listener."""

import asyncio
import hashlib
import logging
import random
import re
import socket
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
from nats.js.errors import NotFoundError

from tracker.cluster.commons import PASSING, Commons, insist
from tracker.cluster.fleet_model import FleetModel
from tracker.cluster.holdings import Holdings
from tracker.cluster.leases import Lease, Leases, Standing, share
from tracker.cluster.outlet import Outlet
from tracker.cluster.partition import Partition
from tracker.cluster.plan import Plan
from tracker.cluster.reader import Reader
from tracker.cluster.routing import Router
from tracker.cluster.servers import Servers
from tracker.cluster.sweeper import Sweeper
from tracker.config.schema import Config
from tracker.errors import TrackerError
from tracker.pipeline import Pipeline, format_counts
from tracker.publish.outbox import Outbox
from tracker.scan_pipeline import pipeline_of
from tracker.service import systemd
from tracker.service.learner import Learner
from tracker.service.reports import keep_reporting
from tracker.service.shared import Gauges, Reloads, calm_collector, refit_when_due, run_until_one_ends, ticks
from tracker.state.directory import Directory
from tracker.state.records import Settings

log = logging.getLogger(__name__)

ROUTING = "routing"
_BEAT_SECONDS, _SURVEY_SECONDS, _PATIENCE_SECONDS, _LEAVING_SECONDS = 0.4, 1.0, 5.0, 20.0
_BEHIND_SECONDS = 0.5
_NEARLY_FULL = 0.8


@dataclass
class _Job:
    """A partition with its own inlet, or the routing of the shared ones."""

    lease: Lease
    partition: Partition | None
    routers: list[Router]
    task: asyncio.Task[None] = field(init=False)

    @property
    def lag(self) -> int:
        return sum(reader.lag for reader in self._readers)

    @property
    def behind_seconds(self) -> float:
        return max(reader.behind_seconds for reader in self._readers)

    @property
    def _readers(self) -> list[Reader]:
        return [each.reader for each in (self.partition, *self.routers) if each and each.reader]

    @property
    def is_leaving(self) -> bool:
        return bool(self.task.cancelling() or (self.partition and self.partition.leaving.is_set()))

    def hand_over(self) -> None:
        if self.partition:
            self.partition.leaving.set()
        else:
            self.drop()

    def drop(self) -> None:
        if not self.task.cancelling():
            self.task.cancel()


class Worker:
    def __init__(self, config: Config, learner: Learner | None, directory: Directory) -> None:
        self.incidents = Counter[str]()
        self.name = f"{re.sub(r'[^A-Za-z0-9-]', '-', socket.gethostname())}-{directory.client_id()[-6:]}"
        self._plan, self._service, self._learner = Plan(config), config.service, learner
        self._folder = directory.scratch()
        self._commons, self._jobs = Commons(self._plan, self.incidents), dict[str, _Job]()
        outbox = Outbox(pipeline_of(config, refits_inline=False))
        self._outlet = Outlet(outbox, self.name, self._holds_its_leases, self.incidents)
        self._holdings = Holdings(self._plan, self._outlet, self.incidents)
        self._keys = [*map(str, range(self._plan.partitions)), ROUTING]
        self._shunned: dict[str, float] = {}
        self._standings, self._fullness, self._beaten_at = list[Standing](), 0.0, 0.0
        self._leaving = False
        self._holdings.rehearse()
        calm_collector()

    @property
    def pipeline(self) -> Pipeline:
        return self._holdings.pipeline

    @property
    def trouble(self) -> str | None:
        if not self._outlet.connected.is_set():
            return "has no MQTT listener"
        return "cannot reach JetStream" if time.monotonic() > self._beaten_at + _PATIENCE_SECONDS else None

    def gauges(self) -> Gauges:
        saved_at = min((job.partition.saved_at for job in self._jobs.values() if job.partition), default=None)
        held = {key for each in self._standings for key in each.lags}
        return {
            "online": ("Whether it reaches JetStream and an MQTT listener.", not self.trouble),
            "checkpoint_age_seconds": ("Of its oldest partition.", time.monotonic() - saved_at if saved_at else 0),
            "cluster_workers": ("That are alive.", len(self._standings)),
            "cluster_unowned": ("Partitions, and the routing stage, that no worker holds.", len({*self._keys} - held)),
            "cluster_fullness": ("Of the log or the account's storage, whichever is fuller.", self._fullness),
            "cluster_behind_seconds": ("Since it last had nothing to read.", self._behind_seconds()),
            "cluster_lag": ("Messages still to read, for each partition that it holds.", self._standing().lags),
        }

    def peers(self) -> list[dict[str, Any]]:
        return [msgspec.structs.asdict(each) | {"own": each.name == self.name} for each in self._standings]

    async def run(self, servers: Servers, stop: asyncio.Event, reloads: Reloads) -> None:
        """Serve until `stop` is set, then hand everything over."""
        try:
            await run_until_one_ends(self._serve(servers, stop), self._refuse_reloads(reloads), keep_reporting(self))
        finally:
            if self._learner:
                self._learner.close()
            with suppress(*PASSING, OSError):
                if self._commons.client.is_connected:
                    await self._commons.client.close()
        log.info("stopped: %s", format_counts(self.pipeline.counts()))

    async def _serve(self, servers: Servers, stop: asyncio.Event) -> None:
        async def connect() -> None:
            if self._learner:
                await self._learner.ready()
            systemd.notify("READY=1")
            await self._commons.connect(servers)

        await run_until_one_ends(connect(), stop.wait())
        if not stop.is_set():
            listening = self._outlet.stay_connected(servers.listeners, self._service.keepalive_seconds)
            await run_until_one_ends(listening, self._keep_time(), self._take_part(servers, stop))

    async def _take_part(self, servers: Servers, stop: asyncio.Event) -> None:
        await run_until_one_ends(self._join(), stop.wait())
        if stop.is_set():
            return
        log.info("online at %s as %s: send observations to %s", servers, self.name, self.pipeline.topics.observations)
        work = [self._renew(), self._balance(), self._survey(), self._leave(stop)]
        if learner := self._learner:
            work.append(refit_when_due(self, self._holdings.absorbed, learner, partial(self._model.refit, learner)))
        try:
            await run_until_one_ends(*work)
        finally:
            for job in self._jobs.values():
                job.task.cancel()
        await self._leases.leave()
        await self._outlet.go_offline()

    async def _join(self) -> None:
        await self._outlet.connected.wait()
        await self._commons.open_buckets()
        digest = hashlib.sha256(msgspec.json.encode(Settings.of(self.pipeline.config), order="sorted")).hexdigest()
        self._leases = Leases(self._commons, self.name, digest.encode())
        await insist(self._leases.agree)
        await self._commons.open_streams()
        self._model = FleetModel(self._commons, self._leases, self._holdings, self._outlet.outbox, self.name)
        await insist(self._model.follow)
        self._outlet.go_online()

    async def _leave(self, stop: asyncio.Event) -> None:
        await stop.wait()
        systemd.notify("STOPPING=1")
        self._leaving = True
        await self._outlet.drain()
        for job in self._jobs.values():
            job.hand_over()
        if self._jobs:
            await asyncio.wait([job.task for job in self._jobs.values()], timeout=_LEAVING_SECONDS)

    async def _renew(self) -> None:
        while True:
            leases = [job.lease for job in self._jobs.values()] + [self._model.lease]
            await asyncio.gather(*(self._leases.renew(each) for each in leases if each and each.is_valid))
            await asyncio.sleep(_BEAT_SECONDS)

    async def _balance(self) -> None:
        """Hold a fair share: take what is free while there is too little, and hand over what is too much."""
        while True:
            while time.monotonic() > self._outlet.connected_at + _PATIENCE_SECONDS:
                # It can publish nothing, and so save nothing. It stands aside for those who can.
                for job in self._jobs.values():
                    job.drop()
                await asyncio.sleep(_BEAT_SECONDS)
            with suppress(*PASSING):
                self._model.workers, taken = await self._leases.beat(self._standing())
                now = self._beaten_at = time.monotonic()
                kept = [job for job in self._jobs.values() if not job.is_leaving]
                wanted = 0 if self._leaving else share(len(self._keys), self._model.workers, self.name)
                for job in [] if self._leaving else kept[wanted:]:
                    job.hand_over()
                free = [key for key in self._keys if key not in taken and key not in self._jobs]
                free = [key for key in random.sample(free, len(free)) if self._shunned.get(key, 0) < now]
                for key in free:
                    if len(kept) < wanted and (lease := await self._leases.acquire(key)):
                        kept.append(self._begin(lease))
            await asyncio.sleep(_BEAT_SECONDS)

    def _begin(self, lease: Lease) -> _Job:
        commons, number = self._commons, None if lease.key == ROUTING else int(lease.key)
        inlets = [*self._plan.shared_inlets] if number is None else [self._plan.inlet(number)]
        bundle = partial(self._holdings.bundle, commons.client.max_payload)
        partition = None if number is None else Partition(commons, number, self._holdings, self._folder)
        job = self._jobs[lease.key] = _Job(lease, partition, [Router(commons, each, lease, bundle) for each in inlets])
        job.task = asyncio.create_task(self._work(job))
        return job

    async def _work(self, job: _Job) -> None:
        key = job.lease.key
        log.info("taking %s", label := "the routing stage" if key == ROUTING else f"partition {key}")
        own = job.partition or Sweeper(self._commons, lambda: self._model.workers)
        try:
            await run_until_one_ends(own.run(), *(each.run() for each in job.routers))
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            passing = isinstance(error, PASSING)
            log.log(
                logging.WARNING if passing else logging.ERROR, "cannot keep %s: %s", label, str(error) or "no answer"
            )
            self.incidents["partition_failed"] += not passing
            self._shunned[key] = time.monotonic() + _PATIENCE_SECONDS * (not passing)
        finally:
            del self._jobs[key]
            await self._leases.release(job.lease)
            log.info("gave up %s", label)

    async def _survey(self) -> None:
        found_at = time.monotonic()
        while True:
            with suppress(*PASSING):
                try:
                    before, self._fullness = self._fullness, await self._commons.fullness()
                except NotFoundError:
                    if time.monotonic() > found_at + 2 * _PATIENCE_SECONDS:
                        raise TrackerError("NATS has lost the tracker's streams; a restart begins anew") from None
                    raise
                if before < _NEARLY_FULL <= self._fullness:
                    log.error("storage on NATS is %.0f%% full; add workers or raise its limit", 100 * self._fullness)
                    self.incidents["nearly_full"] += 1
                self._standings = await self._leases.standings(self._model.workers)
                await self._model.follow()
                self._outlet.note_retainer(await self._commons.retainer())
            found_at = found_at if self.trouble and self._commons.client.is_connected else time.monotonic()
            await asyncio.sleep(_SURVEY_SECONDS)

    async def _keep_time(self) -> None:
        async for elapsed, whole_second in ticks():
            for key, job in self._jobs.items():
                if not (job.lease.is_valid or job.task.cancelling()):
                    log.warning("the lease on %s has run out", key)
                    job.task.cancel()
            if not self.trouble and self._holds_its_leases():
                self.pipeline.posteriors.release(time.time())
                if self._is_current():
                    self.pipeline.roster.clock += elapsed
                    if whole_second:
                        self._holdings.expire()
            self._outlet.tick(behind=self._is_behind() and not self._leaving)

    async def _refuse_reloads(self, reloads: Reloads) -> None:
        while True:
            await reloads.get()
            log.error(
                "a worker does not reload, since all must agree; stop them all, and start them with the new config"
            )
            self.incidents["bad_config"] += 1

    def _holds_its_leases(self) -> bool:
        """If not, what it has may be older than what a successor has published."""
        return all(job.lease.is_valid for job in self._jobs.values())

    def _behind_seconds(self) -> float:
        return max((job.behind_seconds for job in self._jobs.values()), default=0.0)

    def _is_behind(self) -> bool:
        return max([self._behind_seconds(), *(each.routing_behind for each in self._standings)]) >= _BEHIND_SECONDS

    def _is_current(self) -> bool:
        """A target is not silent while its observations may be waiting."""
        return any(ROUTING in each.lags for each in self._standings) and not self._is_behind()

    def _standing(self) -> Standing:
        lags, pipeline = {key: job.lag for key, job in self._jobs.items()}, self.pipeline
        behind = self._jobs[ROUTING].behind_seconds if ROUTING in self._jobs else 0.0
        return Standing(self.name, len(pipeline.roster.present), pipeline.tracking.parameters.version, lags, behind)

"""One model for all workers: each shares its windows, one at a time refits them all, and all adopt the result."""

import asyncio
import io
import time
from contextlib import suppress
from dataclasses import replace

import msgspec
import numpy as np
from nats.js import errors

from engine.learning.pool import Pool
from tracker.cluster.commons import PASSING, Commons
from tracker.cluster.holdings import Holdings
from tracker.cluster.leases import Lease, Leases
from tracker.learning.estimates import Parameters
from tracker.learning.scenes import SceneJob
from tracker.learning.schedule import Job
from tracker.publish.outbox import Outbox
from tracker.service.learner import Learner
from tracker.state.migration import keep_parameters
from tracker.state.records import Settings
from tracker.state.recovery import rebuild

_MODEL, _LEARNER = "model", "learner"
_FRESH_SECONDS, _RETRY_SECONDS, _PATIENCE_SECONDS = 600.0, 1.0, 30.0


class _Model(msgspec.Struct, tag="model-1"):
    settings: Settings
    parameters: Parameters


class _Sample(msgspec.Struct, tag="windows-1"):
    settings: Settings
    taken: float
    arrays: list[bytes]
    """A pool's readings, bounds and origins, as .npy files."""
    sensor_names: dict[float, str]


def windows_of(worker: str) -> str:
    return f"windows-{worker}"


class FleetModel:
    def __init__(self, commons: Commons, leases: Leases, holdings: Holdings, outbox: Outbox, worker: str) -> None:
        self._commons, self._leases, self._holdings, self._outbox = commons, leases, holdings, outbox
        self._worker, self._settings, self._revision = worker, Settings.of(holdings.pipeline.config), 0
        self.lease: Lease | None = None
        self.workers: list[str] = []

    async def follow(self) -> None:
        """Adopt the stored model, if it is new."""
        (stored, revision), pipeline = await self._commons.read(_MODEL), self._holdings.pipeline
        if stored and revision > self._revision and pipeline.tracking.learns:
            model, self._revision = msgspec.msgpack.decode(stored, type=_Model), revision
            if model.settings == self._settings:
                pipeline.tracking.adopt(model.parameters)
            else:
                (old := rebuild(model.settings, self._settings, pipeline.tracking.configured)).tracking.adopt(
                    model.parameters
                )
                keep_parameters(old, pipeline)
            self._outbox.announce_model()

    async def refit(self, learner: Learner, job: Job | SceneJob) -> None:
        with suppress(*PASSING):
            await self._share(job)
            await self._refit_in_turn(learner, job)

    async def _refit_in_turn(self, learner: Learner, job: Job | SceneJob) -> None:
        while not (lease := await self._leases.acquire(_LEARNER)):
            await asyncio.sleep(_RETRY_SECONDS)
        self.lease = lease
        try:
            await self.follow()
            revision, running = self._revision, self._holdings.pipeline.tracking.parameters
            if parameters := await learner.refit(replace(await self._pooled(job), running=running)):
                await self._commons.heads.update(
                    _MODEL, msgspec.msgpack.encode(_Model(self._settings, parameters)), revision
                )
                await self.follow()
        finally:
            self.lease = None
            await self._leases.release(lease)

    async def _share(self, job: Job | SceneJob) -> None:
        if isinstance(job, Job) and (pool := job.windows):
            files = [io.BytesIO() for _ in range(3)]
            for file, array in zip(files, (pool.readings, pool.bounds, pool.origins), strict=True):
                np.save(file, array)
            sample = _Sample(self._settings, time.time(), [file.getvalue() for file in files], job.sensor_names)
            await self._commons.objects.put(windows_of(self._worker), msgspec.msgpack.encode(sample))

    async def _pooled(self, job: Job | SceneJob) -> Job | SceneJob:
        """An equal share of each worker's series, the last heard first, and as many in all as one worker may have."""
        if not (isinstance(job, Job) and job.windows):
            return job
        pools, names = [job.windows], dict(job.sensor_names)
        for worker in set(self.workers) - {self._worker}:
            with suppress(errors.NotFoundError):
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    stored = await self._commons.objects.get(windows_of(worker))
                sample = msgspec.msgpack.decode(stored.data or b"", type=_Sample)
                if sample.settings == self._settings and sample.taken > time.time() - _FRESH_SECONDS:
                    pools.append(Pool(*(np.load(io.BytesIO(each)) for each in sample.arrays)))
                    names |= sample.sensor_names
        each = max(self._holdings.pipeline.config.learning.targets // len(pools), 1)
        series = [one for pool in pools for one in pool.series()[-each:]]
        origins = np.vstack([pool.origins[-each:] for pool in pools])
        return replace(job, windows=Pool.of(series, origins), sensor_names=names)

"""Removes what workers leave in the object store: marks of deletion, half-written objects, dead workers' windows."""

import asyncio
import base64
from collections.abc import Callable
from contextlib import suppress

from nats.js import errors
from nats.js.object_store import OBJ_CHUNKS_PRE_TEMPLATE, OBJ_META_PRE_TEMPLATE

from tracker.cluster.commons import PASSING, Commons
from tracker.cluster.fleet_model import windows_of
from tracker.cluster.partition import LONGEST_SAVE, read_head


class Sweeper:
    """It takes only what nothing named at two looks, between which any checkpoint is either in a head or given up."""

    def __init__(self, commons: Commons, workers: Callable[[], list[str]]) -> None:
        self._commons, self._workers, self._suspects = commons, workers, set[str]()

    async def run(self) -> None:
        while True:
            with suppress(*PASSING):
                await self.sweep()
            await asyncio.sleep(2 * LONGEST_SAVE)

    async def sweep(self) -> None:
        commons, bucket = self._commons, self._commons.object_bucket
        litter = set((await commons.jetstream.stream_info(f"OBJ_{bucket}", ">")).state.subjects or ())
        for worker in self._workers():
            with suppress(errors.NotFoundError):
                litter -= await self._subjects(windows_of(worker))
        for partition in range(commons.plan.partitions):
            if name := (await read_head(commons, partition))[0].checkpoint:
                litter -= await self._subjects(name)
        for subject in litter & self._suspects:
            await commons.jetstream.purge_stream(f"OBJ_{bucket}", subject=subject)
        self._suspects = litter

    async def _subjects(self, name: str) -> set[str]:
        bucket, about = self._commons.object_bucket, await self._commons.objects.get_info(name)
        return {
            OBJ_CHUNKS_PRE_TEMPLATE.format(bucket=bucket, obj=about.nuid),
            OBJ_META_PRE_TEMPLATE.format(bucket=bucket, obj=base64.urlsafe_b64encode(name.encode()).decode()),
        }

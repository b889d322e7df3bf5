"""`/tracks.geojson`: every track, read from the bank as the response is written."""

import asyncio
import time

from aiohttp import web

from engine.inspection import in_parts
from engine.structs import Integers
from tracker.pipeline import Pipeline
from tracker.publish.columns import Same
from tracker.publish.encoding import columns_as_json
from tracker.service.shared import Served
from tracker.web.budget import CpuBudget
from tracker.web.clients import hanging_up_on_failure, with_timeout

_SHARE, _AT_ONCE, _MOST_READERS = 0.25, 500, 16


class Export:
    def __init__(self, daemon: Served) -> None:
        self._daemon, self._budget, self._readers = daemon, CpuBudget(_SHARE), asyncio.Semaphore(_MOST_READERS)

    async def serve(self, request: web.Request) -> web.StreamResponse:
        if self._readers.locked():
            raise web.HTTPServiceUnavailable(text="too many downloads at once\n", headers={"Retry-After": "5"})
        response = web.StreamResponse(headers={"Content-Type": "application/geo+json"})
        async with self._readers:
            with hanging_up_on_failure(request, self._daemon):
                await response.prepare(request)
                if request.method != "HEAD":
                    await self._write(self._daemon.pipeline, response)
        return response

    async def _write(self, pipeline: Pipeline, response: web.StreamResponse) -> None:
        await response.write(b'{"type":"FeatureCollection","features":[')
        separator = b"\n"
        for slots in in_parts(pipeline.tracking.bank, pipeline.roster.tracked(), _AT_ONCE):
            async with self._budget.turn():
                features = await self._budget.step(_features, pipeline, slots)
            if features:
                await with_timeout(response.write(separator + features))
                separator = b",\n"
        await with_timeout(response.write_eof(b"\n]}\n"))


def _features(pipeline: Pipeline, slots: Integers) -> bytes:
    if not len(slots := pipeline.roster.begun(slots)):
        return b""
    posteriors = pipeline.posteriors.newest(slots, time.time())
    mean = posteriors.get("mean", {})
    on_earth = pipeline.tracking.named.geodetic
    features = {
        "type": Same("Feature"),
        "id": posteriors["id"],
        "geometry": {"type": Same("Point"), "coordinates": (mean["lon"], mean["lat"])} if on_earth else Same(None),
        # GIS tools style and filter by plain properties, not by nested ones.
        "properties": posteriors | {name: column for name, column in mean.items() if name not in posteriors},
    }
    return columns_as_json(features).rstrip().replace(b"\n", b",\n")

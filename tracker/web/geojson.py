"""`/tracks.geojson`: every track, read from the bank as the response is written."""

import asyncio
import logging
import time
from collections.abc import Awaitable

from aiohttp import web

from engine.structs import Integers
from tracker.pipeline import Pipeline
from tracker.publish.columns import Same
from tracker.publish.encoding import columns_as_json
from tracker.service import Served
from tracker.web.budget import Budget
from tracker.web.slots import in_parts, tracked_slots

log = logging.getLogger(__name__)

_SHARE, _AT_ONCE = 0.25, 500
_MOST_READERS, _PATIENCE_SECONDS = 16, 30.0


class Export:
    def __init__(self, daemon: Served) -> None:
        self._daemon, self._budget, self._readers = daemon, Budget(_SHARE), asyncio.Semaphore(_MOST_READERS)

    async def serve(self, request: web.Request) -> web.StreamResponse:
        if self._readers.locked():
            raise web.HTTPServiceUnavailable(text="too many downloads at once\n", headers={"Retry-After": "5"})
        response = web.StreamResponse(headers={"Content-Type": "application/geo+json"})
        async with self._readers:
            try:
                await response.prepare(request)
                if request.method != "HEAD":
                    await self._write(self._daemon.pipeline, response)
            except (TimeoutError, ConnectionError):
                hang_up(request)
            except Exception:
                # The server's own log is off.
                log.exception("could not write /tracks.geojson")
                self._daemon.incidents["fault"] += 1
                hang_up(request)
        return response

    async def _write(self, pipeline: Pipeline, response: web.StreamResponse) -> None:
        await response.write(b'{"type":"FeatureCollection","features":[')
        separator = b"\n"
        for slots in in_parts(pipeline.tracking.bank, tracked_slots(pipeline), _AT_ONCE):
            async with self._budget.turn():
                features = await self._budget.step(_features, pipeline, slots)
            if features:
                await _patiently(response.write(separator + features))
                separator = b",\n"
        await _patiently(response.write_eof(b"\n]}\n"))


def hang_up(request: web.Request) -> None:
    """A close would wait for a stalled reader to take what is buffered."""
    if request.transport:
        request.transport.abort()


async def _patiently(writing: Awaitable[None]) -> None:
    async with asyncio.timeout(_PATIENCE_SECONDS):
        await writing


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

"""The routes: the live page, `/tracks.geojson`, `/healthz` and `/metrics`."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from engine.inspection import estimate
from tracker.service.shared import Served
from tracker.web.access import NO_TOKEN, STATIC, Access
from tracker.web.geojson import Export
from tracker.web.live import Live
from tracker.web.metrics import registry_of
from tracker.web.site import Site

log = logging.getLogger(__name__)


@asynccontextmanager
async def serve_http(daemon: Served, site: Site) -> AsyncIterator[None]:
    access, live, tracking = Access(site), Live(daemon, site.service), daemon.pipeline.tracking
    # Compiled now, and not while messages wait.
    estimate(tracking.filter, tracking.bank.states[:0])
    application = web.Application(middlewares=[access.guard])
    application.on_response_prepare.append(access.add_headers)
    application.on_shutdown.append(live.close)
    application.add_routes(
        [
            web.get("/", _file(STATIC / "index.html")),
            web.static("/static", STATIC),
            web.get("/live", live.serve),
            web.get("/tracks.geojson", Export(daemon).serve),
            *([web.get("/plan", _file(Path(site.service.plan)))] if site.service.plan else []),
            *_monitoring(daemon),
        ]
    )
    # aiohttp logs a traceback for each request that is not HTTP. Either log could hold a token.
    logging.getLogger("aiohttp.server").setLevel(logging.CRITICAL)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    following = asyncio.create_task(live.parameters.follow())
    try:
        await web.SockSite(runner, site.listener).start()
        log.info("serving HTTP at %s, port %d; the live page is %s", site.host, site.port, site.url)
        if not (site.is_local or site.token):
            log.warning("only /healthz and /metrics are served: %s", NO_TOKEN)
        if site.service.tiles and not tracking.named.geodetic:
            log.warning("service.tiles is not used, since the model is not on the Earth")
        yield
    finally:
        following.cancel()
        await runner.cleanup()


def _file(path: Path) -> Handler:
    async def send(_: web.Request) -> web.FileResponse:
        return web.FileResponse(path)

    return send


def _monitoring(daemon: Served) -> list[web.RouteDef]:
    registry = registry_of(daemon)

    async def health(_: web.Request) -> web.Response:
        return web.Response(status=503 if (trouble := daemon.trouble) else 200, text=f"{trouble or 'ok'}\n")

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    return [web.get("/healthz", health), web.get("/metrics", metrics)]

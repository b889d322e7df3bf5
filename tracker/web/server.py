"""`/healthz` and `/metrics`."""

import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from tracker.daemon import Daemon
from tracker.web.metrics import registry_of

log = logging.getLogger(__name__)


@asynccontextmanager
async def serve_http(daemon: Daemon, listener: socket.socket) -> AsyncIterator[None]:
    registry = registry_of(daemon)

    async def health(_: web.Request) -> web.Response:
        if daemon.blocked:
            return web.Response(status=503, text=f"cannot write the journal: {daemon.blocked}\n")
        return web.Response(text="ok\n") if daemon.link.online.is_set() else web.Response(status=503, text="offline\n")

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    application = web.Application()
    application.add_routes([web.get("/healthz", health), web.get("/metrics", metrics)])
    # aiohttp logs a traceback for each request that is not HTTP.
    logging.getLogger("aiohttp.server").setLevel(logging.CRITICAL)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        log.info("serving HTTP at %s, port %d", *listener.getsockname()[:2])
        yield
    finally:
        await runner.cleanup()

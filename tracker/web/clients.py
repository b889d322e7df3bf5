"""Writing to clients that may stall or leave."""

import asyncio
import logging
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager

from aiohttp import web

from tracker.service.shared import Served

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 30.0


async def with_timeout(writing: Awaitable[None]) -> None:
    async with asyncio.timeout(TIMEOUT_SECONDS):
        await writing


def hang_up(request: web.Request) -> None:
    """A close would wait for a stalled reader to take what is buffered."""
    if request.transport:
        request.transport.abort()


@contextmanager
def hanging_up_on_failure(request: web.Request, daemon: Served) -> Iterator[None]:
    try:
        yield
    except (TimeoutError, ConnectionError):
        hang_up(request)
    except Exception:
        # The server's own log is off.
        log.exception("could not serve %s", request.path)
        daemon.incidents["fault"] += 1
        hang_up(request)

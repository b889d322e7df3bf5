"""How `watch` and `record` end."""

import asyncio
import os
import signal
from collections.abc import Awaitable
from contextlib import suppress

_GRACE_SECONDS = 5


async def until_stopped(work: Awaitable[None], seconds: float | None) -> None:
    """Cancels the work at Ctrl-C or SIGTERM, or after so long, and lets it tidy up."""
    task, loop = asyncio.ensure_future(work), asyncio.get_running_loop()

    def stop(*_: object) -> None:
        if not task.done():
            loop.call_soon_threadsafe(task.cancel)
            # A reader of stdout that has stalled blocks the loop, and with it any tidying up.
            signal.alarm(_GRACE_SECONDS)

    signal.signal(signal.SIGALRM, lambda *_: os._exit(1))
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, stop)
    task.add_done_callback(lambda _: signal.alarm(0))
    if seconds:
        loop.call_later(seconds, task.cancel)
    with suppress(asyncio.CancelledError):
        await task

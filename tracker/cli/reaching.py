"""What `watch` and `record` share: finding a tracker and its broker, and knowing when to stop."""

import asyncio
import os
import signal
from collections.abc import Awaitable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tracker.bus.address import LOOPBACK, Address
from tracker.errors import TrackerError

_GRACE_SECONDS = 5


class Located(NamedTuple):
    name: str
    feed: list[str]
    address: Address


def locate(tracker: str, broker: str | None) -> Located:
    """`tracker` is a name, or a config, which also tells the feed, the broker and the login."""
    # No name has a dot or a slash.
    if not {".", "/"} & {*tracker}:
        return Located(tracker, [], Address.parse(broker or LOOPBACK))
    from tracker.config.load import load_config

    config = load_config(Path(tracker))
    service, feed = config.service, config.feed.topics if config.feed else []
    if not (url := broker or service.broker):
        if not service.embedded_port:
            raise TrackerError(f"{tracker}: its embedded broker takes any free port; pass the --broker that it logs")
        url = str(
            Address(LOOPBACK if service.embedded_host == "0.0.0.0" else service.embedded_host, service.embedded_port)
        )
    return Located(config.name, feed, Address.parse(url, service))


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

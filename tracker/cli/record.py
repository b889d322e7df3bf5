"""`trackerd record`."""

import asyncio
import gzip
import logging
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import IO, cast

from pydantic import ValidationError

from tracker.bus.address import Address
from tracker.bus.listener import Listener
from tracker.cli.reaching import locate
from tracker.cli.stopping import until_stopped
from tracker.config.feed import Feed
from tracker.config.wording import describe
from tracker.errors import TrackerError
from tracker.ingest.captures import Capture, write_capture
from tracker.subscription import topics_named
from tracker.topics import Message, widest

log = logging.getLogger(__name__)

_FLUSH_SECONDS = 0.25


def run_record(
    tracker: str | None,
    topics: Sequence[str],
    broker: str | None,
    seconds: float | None,
    output: Path | None,
    force: bool,
) -> None:
    name, feed, address = locate(tracker or "", broker)
    try:
        filters = widest(Feed(topics=list(topics)).topics or [*topics_named(name).inputs, *feed])
    except ValidationError as error:
        raise TrackerError(describe(error, Feed).replace("topics:", "--topic:")) from None
    with ExitStack() as closing:
        tape = _Tape(output, force, closing)
        asyncio.run(until_stopped(_record(address, filters, tape), seconds))
    if not tape.count:
        raise TrackerError(f"nothing arrived on {', '.join(filters)} at {address}, so nothing was written")
    log.info("recorded %s message%s", f"{tape.count:,}", "s" * (tape.count != 1))


class _Tape:
    def __init__(self, path: Path | None, replace: bool, closing: ExitStack) -> None:
        self._path, self._mode, self._closing = path, "wb" if replace else "xb", closing
        self.count = 0

    def write(self, message: Message) -> None:
        self._file.write(write_capture(Capture(message.topic, message.payload, time.time(), message.retain)))
        self.count += 1

    def flush(self) -> None:
        if self.count:
            self._file.flush()

    @cached_property
    def _file(self) -> IO[bytes]:
        """Opened at the first message, so that an earlier recording outlasts a wrong broker or topic."""
        if not self._path:
            self._closing.callback(sys.stdout.buffer.flush)
            return sys.stdout.buffer
        opener = gzip.open if self._path.suffix.lower() == ".gz" else open
        return self._closing.enter_context(cast(IO[bytes], opener(self._path, self._mode)))


async def _record(address: Address, filters: list[str], tape: _Tape) -> None:
    listener = Listener(address, dict.fromkeys(filters, 1), tape.write, retained_once=True)

    async def announce() -> None:
        await listener.subscribed.wait()
        log.info("recording %s at %s; Ctrl-C ends it", ", ".join(filters), address)

    announcing = asyncio.create_task(announce())
    try:
        async with listener as running:
            while not (await asyncio.wait([running], timeout=_FLUSH_SECONDS))[0]:
                tape.flush()
    finally:
        announcing.cancel()

"""`trackerd watch`."""

import asyncio
import sys
from collections.abc import Sequence
from contextlib import aclosing, suppress

from pydantic_core import PydanticSerializationError

from tracker.bus.address import Address
from tracker.cli.reaching import locate
from tracker.cli.stopping import until_stopped
from tracker.subscription import Results, follow


def run_watch(tracker: str, broker: str | None, ids: Sequence[str], only: str | None, seconds: float | None) -> None:
    name, _, address = locate(tracker, broker)
    results = Results(name, ids or None, posteriors=only != "events", events=only != "posteriors")
    if sys.stdout.isatty():
        from tracker.cli.watch_table import show_table

        asyncio.run(until_stopped(show_table(address, results), seconds))
    else:
        asyncio.run(until_stopped(_print_lines(address, results), seconds))


async def _print_lines(address: Address, results: Results) -> None:
    async with aclosing(follow(address, results)) as following:
        async for result in following:
            # A stranger's msgpack may hold a further field that JSON cannot.
            with suppress(PydanticSerializationError):
                sys.stdout.buffer.write(result.model_dump_json(exclude_unset=True).encode() + b"\n")
                sys.stdout.buffer.flush()

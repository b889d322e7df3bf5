"""What the daemon and a cluster's worker have in common."""

import asyncio
import gc
from collections import Counter
from collections.abc import Awaitable, Mapping
from typing import Any, Protocol

from tracker.pipeline import Pipeline

TICK_SECONDS = 0.25
_YOUNG_OBJECTS = 20_000

Gauges = dict[str, tuple[str, float | Mapping[str, float]]]
"""By name, what it means, and its value or its values by partition."""


class Served(Protocol):
    """As the page and the metrics see either."""

    incidents: Counter[str]

    @property
    def pipeline(self) -> Pipeline: ...

    @property
    def trouble(self) -> str | None:
        """What keeps it from tracking, to follow "the daemon"."""

    def gauges(self) -> Gauges: ...

    def peers(self) -> list[dict[str, Any]]:
        """A cluster's workers."""


def calm_collector() -> None:
    """The compiler's many objects would make each full collection a pause, and a turn's are gone when it ends."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)


async def run_until_one_ends(*work: Awaitable[object]) -> None:
    """Raises what it raised, once the others are cancelled."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        for task in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
            task.result()
    finally:
        # In Python 3.11 a cancellation that meets the end of a `wait_for` is lost.
        while running := [task for task in tasks if task.cancel()]:
            await asyncio.wait(running, timeout=1)

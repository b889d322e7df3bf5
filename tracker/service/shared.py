"""What the daemon and a cluster's worker have in common."""

import asyncio
import gc
import itertools
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, Protocol

from tracker.config.schema import Config
from tracker.learning.scenes import SceneJob
from tracker.learning.schedule import Job
from tracker.pipeline import Pipeline
from tracker.service import systemd
from tracker.service.learner import Learner

_TICK_SECONDS, _LONGEST_REST = 0.25, 5.0
_YOUNG_OBJECTS = 20_000

Gauges = dict[str, tuple[str, float | Mapping[str, float]]]
"""By name, what it means, and its value or its values by partition."""

Reloads = asyncio.Queue[Callable[[], Config]]
"""For each SIGHUP, what reads the config again."""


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


async def ticks() -> AsyncIterator[tuple[float, bool]]:
    """Four times a second: for how long targets could have been heard since the last, and whether a second is full."""
    before = time.monotonic()
    for number in itertools.count():
        await asyncio.sleep(_TICK_SECONDS)
        elapsed = -before + (before := time.monotonic())
        # After a stall the messages of that time are still unread, so it was no silence of the targets'.
        yield min(elapsed, 1.0), not number % 4
        if not number % 4:
            systemd.notify("WATCHDOG=1")


async def refit_when_due(
    served: Served, absorbed: asyncio.Event, learner: Learner, refit: Callable[[Job | SceneJob], Awaitable[None]]
) -> None:
    """`absorbed` is set whenever a job may have become due."""
    while True:
        if not (job := served.pipeline.tracking.take_job()):
            absorbed.clear()
            await absorbed.wait()
            continue
        began, replaced = time.monotonic(), learner.replaced
        await refit(job)
        served.incidents["learner_replaced"] += learner.replaced - replaced
        # Resting as long as it worked holds learning to half a core.
        await asyncio.sleep(min(time.monotonic() - began, _LONGEST_REST))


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

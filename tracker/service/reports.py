"""What a running service logs unasked: a steady offset of the stamps, and overload."""

import asyncio
import itertools
import logging

from tracker.ingest.offset import spoken_duration
from tracker.pipeline import Pipeline
from tracker.service.shared import Served

log = logging.getLogger(__name__)

_OVERLOAD_SECONDS = 60


async def keep_reporting(served: Served) -> None:
    reported = _displaced(served.pipeline)
    for second in itertools.count(1):
        await asyncio.sleep(1)
        _report_offset(served.pipeline)
        if not second % _OVERLOAD_SECONDS:
            before, reported = reported, _displaced(served.pipeline)
            _report_overload(reported[0] - before[0], reported[1] - before[1])


def _displaced(pipeline: Pipeline) -> tuple[int, int]:
    return pipeline.posteriors.backlog.merged, pipeline.roster.ended["evicted"]


def _report_overload(merged: int, evicted: int) -> None:
    if merged > 0:
        log.warning("under load, %d posteriors gave way to newer ones of the same target", merged)
    if evicted > 0:
        log.warning("at capacity, %d targets that were seen once or lost gave way to new ones", evicted)


def _report_offset(pipeline: Pipeline) -> None:
    if behind := pipeline.clock_offset.take_news():
        feed = pipeline.config.feed
        log.warning(
            "stamps are steadily %s %s this machine's clock; if they are live, set feed.time_offset_seconds = %d",
            spoken_duration(abs(behind)),
            "behind" if behind > 0 else "ahead of",
            round(behind + (feed.time_offset_seconds if feed else 0)),
        )

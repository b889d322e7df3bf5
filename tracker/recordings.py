"""The pipeline over files, as they are read or after reading them whole."""

import itertools
import logging
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from engine.association.history import Scan
from engine.readings import TIME, Outcome
from engine.screening import check
from tracker.config.schema import Config
from tracker.errors import TrackerError
from tracker.gathering import Growing
from tracker.ingest.batches import Batch
from tracker.pipeline import ROWS_AT_ONCE, Pipeline, Refusal, format_counts
from tracker.publish.columns import Columns
from tracker.publish.encoding import json_lines
from tracker.publish.files import WRITERS, Writer
from tracker.scan_pipeline import ReadScan, ScanPipeline, pipeline_of
from tracker.sources import REFUSALS_SHOWN, Sources

log = logging.getLogger(__name__)

_LINES_AT_ONCE = 1024
"""Small parts stay in the processor's cache."""


def replay(
    config: Config, paths: Sequence[Path], out: BinaryIO, format: str = "jsonl", events: BinaryIO | None = None
) -> None:
    """Write each posterior, and each event if there is a place for them, and log the counts by outcome."""
    pipeline = pipeline_of(config, refits_inline=True)
    writer = writer_for(pipeline, out, format)
    for posteriors in track(pipeline, paths, events, bar=out is not sys.stdout.buffer or not out.isatty()):
        writer.write(posteriors)
    writer.finish()
    report_tracking(pipeline)


def track(
    pipeline: Pipeline, paths: Sequence[Path], events: BinaryIO | None = None, *, bar: bool = True
) -> Iterator[Columns]:
    """The posteriors of the files' observations. Raises if none was usable."""
    sources = Sources(pipeline.inbox, paths, bar=bar)
    for refusals in (_advance_sorted if _sorts(pipeline) else _advance)(pipeline, sources):
        _show(sources, refusals)
        if events:
            events.write(json_lines(list(pipeline.roster.events)))
        pipeline.roster.events.clear()
        while posteriors := pipeline.posteriors.take(_LINES_AT_ONCE):
            yield posteriors
    if not pipeline.any_usable:
        raise sources.nothing_usable(format_counts(pipeline.counts()))


def read_whole(pipeline: Pipeline, paths: Sequence[Path]) -> Batch:
    """The files' usable rows, not yet counted; it raises if there are none. The others are counted, and some logged."""
    return _gather(pipeline, Sources(pipeline.inbox, paths), None)


def read_scans(config: Config, paths: Sequence[Path]) -> tuple[ScanPipeline, list[Scan]]:
    """The files' usable scans in time order, after a pipeline has tracked them and learned where the clutter is."""
    learning = config.learning.model_copy(update={"enabled": True})
    pipeline = ScanPipeline(config.model_copy(update={"learning": learning}), refits_inline=True)
    sources, history, scans = Sources(pipeline.inbox, paths), pipeline.tracking.history, []
    for scan in _gather_scans(pipeline, sources):
        before = history.count
        _show(sources, pipeline.absorb_scan(scan, most=REFUSALS_SHOWN) + pipeline.passed())
        scans += history.scans[-1:] * (history.count != before)
        pipeline.roster.events.clear()
        pipeline.posteriors.backlog.take(len(pipeline.posteriors.backlog))
    if not scans:
        raise sources.nothing_usable(format_counts(pipeline.counts()))
    return pipeline, scans


def report_counts(pipeline: Pipeline) -> None:
    """Raises if nothing was usable."""
    if not pipeline.any_usable:
        raise TrackerError(f"no usable observation ({format_counts(pipeline.counts())})")
    log.info("%s", format_counts(pipeline.counts()))


def report_tracking(pipeline: Pipeline) -> None:
    if pipeline.tally[Outcome.TOO_LATE] > pipeline.tally.sum() / 10 and not _sorts(pipeline):
        log.warning("many rows are too late; for a file that is not in time order, set feed.sort = true")
    report_counts(pipeline)


def _sorts(pipeline: Pipeline) -> bool:
    return bool(pipeline.config.feed and pipeline.config.feed.sort)


def _advance(pipeline: Pipeline, sources: Sources) -> Iterator[list[Refusal]]:
    for _ in sources.fill(ROWS_AT_ONCE):
        yield pipeline.advance(most=REFUSALS_SHOWN)


def _advance_sorted(pipeline: Pipeline, sources: Sources) -> Iterator[list[Refusal]]:
    if isinstance(pipeline, ScanPipeline):
        for scan in _gather_scans(pipeline, sources):
            yield pipeline.absorb_scan(scan, most=REFUSALS_SHOWN) + pipeline.passed()
        return
    names: list[str] = []
    whole = _gather(pipeline, sources, names)
    order = np.argsort(whole.readings[TIME], kind="stable")
    for rows in np.split(order, range(ROWS_AT_ONCE, len(order), ROWS_AT_ONCE)):
        batch = Batch.of(whole.readings[:, rows], whole.keys[rows])
        batch.ids = [whole.ids[row] for row in rows]
        pipeline.absorb(batch)
        yield pipeline.refusals(batch, [names[row] for row in rows].__getitem__, REFUSALS_SHOWN)


def _gather_scans(pipeline: ScanPipeline, sources: Sources) -> list[ReadScan]:
    """In time order."""
    scans: list[ReadScan] = []
    for _ in sources.fill(ROWS_AT_ONCE):
        scans += pipeline.read_scans()
        _show(sources, pipeline.passed())
    return sorted(scans, key=lambda scan: scan.look[TIME, 0])


def _gather(pipeline: Pipeline, sources: Sources, names: list[str] | None) -> Batch:
    """`names` is filled with each row's source."""
    columns, ids = Growing(), list[str]()
    for _ in sources.fill(ROWS_AT_ONCE):
        batch, source_of = pipeline.read()
        check(pipeline.tracking.limits, batch.readings, batch.outcomes)
        _show(sources, pipeline.refusals(batch, source_of, REFUSALS_SHOWN))
        usable = batch.outcomes == Outcome.APPLIED
        pipeline.count(batch.outcomes[~usable])
        columns.add({"key": batch.keys[usable], **dict(enumerate(batch.readings[:, usable]))})
        ids += map(sys.intern, itertools.compress(batch.ids, usable.tolist()))
        if names is not None:
            names += map(source_of, np.flatnonzero(usable).tolist())
    readings = np.empty((len(batch.readings), len(ids)))
    for index, row in enumerate(readings):
        row[:] = columns.take(index)
    whole = Batch.of(readings, columns.take("key"))
    whole.ids = ids
    if not whole.ids:
        raise sources.nothing_usable(format_counts(pipeline.counts()))
    return whole


def writer_for(pipeline: Pipeline, out: BinaryIO, format: str) -> Writer:
    if format == "geojson" and not pipeline.tracking.named.geodetic:
        raise TrackerError("GeoJSON holds only WGS 84, and this model has no lat and lon; use --format csv or jsonl")
    return WRITERS[format](out)


def _show(sources: Sources, refusals: list[Refusal]) -> None:
    for refusal in refusals:
        sources.show(refusal.outcome.name.lower(), refusal.reason, refusal.source)

"""`trackerd smooth`."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from engine.readings import LAST_ABSORBED, TIME, Outcome
from engine.structs import Integers, Matrix
from tracker.config.schema import Config
from tracker.errors import ObservationError, TrackerError
from tracker.gathering import Numbering
from tracker.ingest.batches import Batch
from tracker.library.smoothing import Smoothed
from tracker.pipeline import Pipeline
from tracker.publish.encoding import json_lines
from tracker.publish.files import Writer
from tracker.recordings import read_whole, report_counts, writer_for
from tracker.scan_pipeline import pipeline_of
from tracker.tracking import Tracking

log = logging.getLogger(__name__)

_ROWS_A_WRITE = 1024


class _Series(NamedTuple):
    """A part of one target's. Only an HMM has a `path`."""

    id: str
    estimates: Matrix
    path: list[int]


def run_smooth(config: Config, paths: Sequence[Path], out: BinaryIO, format: str) -> None:
    """Write each target's smoothed series in turn. A model that learns first goes once through them all."""
    if config.scans:
        raise TrackerError("smooth needs observations with ids, and this config takes scans; use replay")
    pipeline = pipeline_of(config, refits_inline=True)
    writer, tracking, batch = writer_for(pipeline, out, format), pipeline.tracking, read_whole(pipeline, paths)
    order = np.argsort(batch.readings[TIME], kind="stable")
    if tracking.schedule:
        tracking.absorb(Batch.of(batch.readings[:, order], batch.keys[order]))
        log.info("smoothing with %s", json_lines([tracking.parameters.params]).decode().strip())
    waiting, rows = list[_Series](), 0
    for series in _smooth_each(pipeline, batch, order):
        waiting.append(series)
        # Short series are written several at a time, since a call costs more than their lines do.
        if (rows := rows + len(series.estimates)) >= _ROWS_A_WRITE:
            _write_series(tracking, waiting, writer)
            waiting, rows = [], 0
    _write_series(tracking, waiting, writer)
    writer.finish()
    report_counts(pipeline)


def _smooth_each(pipeline: Pipeline, batch: Batch, order: Integers) -> Iterator[_Series]:
    """`order` has the rows by time. Targets come as they first stand in the files."""
    targets = (ids := Numbering()).of(batch.ids)
    by_target = order[np.argsort(targets[order], kind="stable")]
    for id, rows in zip(ids, np.split(by_target, np.bincount(targets).cumsum()[:-1]), strict=True):
        try:
            smoothed = Smoothed(pipeline.tracking, Batch.of(batch.readings[:, rows], 0))
        except ObservationError as error:
            log.warning("target %r: %s", id, error)
            pipeline.count(np.full(len(rows), Outcome.DIVERGED, np.uint8))
            continue
        pipeline.count(smoothed.outcomes)
        absorbed, path = np.flatnonzero(smoothed.outcomes <= LAST_ABSORBED), smoothed.path
        for start in range(0, len(absorbed), _ROWS_A_WRITE):
            chosen = absorbed[start : start + _ROWS_A_WRITE]
            yield _Series(id, smoothed.estimates[chosen], [] if path is None else path[chosen].tolist())


def _write_series(tracking: Tracking, series: list[_Series], writer: Writer) -> None:
    if series:
        ids = [each.id for each in series for _ in range(len(each.estimates))]
        columns = {"id": ids, **tracking.describer.smoothed(np.vstack([each.estimates for each in series]))}
        if path := [tracking.named.labels[state] for each in series for state in each.path]:
            columns["path"] = path
        writer.write(columns)

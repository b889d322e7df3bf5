"""The pipeline over files: `replay` and `smooth`."""

import itertools
import logging
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from engine.readings import LAST_ABSORBED, TIME, Outcome
from engine.screening import check
from tracker.config.schema import Config
from tracker.errors import ObservationError, TrackerError
from tracker.ingest.batches import Batch
from tracker.ingest.files import read_messages
from tracker.pipeline import ROWS_AT_ONCE, Pipeline, Refusal, format_counts
from tracker.publish.encoding import json_lines
from tracker.publish.posteriors import rows
from tracker.smoothing import Smoothed
from tracker.tracking import Tracking

log = logging.getLogger(__name__)

_REFUSALS_SHOWN = 5
"""Of each outcome; the counts have the rest."""
_LINES_AT_ONCE = 64
"""Small parts stay in the processor's cache, and are freed before the garbage collector looks at them."""


def replay(config: Config, paths: Sequence[Path], out: BinaryIO) -> None:
    """Write each posterior as a line of JSON, and log the counts by outcome."""
    pipeline, shown = Pipeline(config, refits_inline=True), Counter[Outcome]()
    for _ in _feed(pipeline, paths):
        _show(pipeline.advance(), shown)
        pipeline.roster.events.clear()
        while posteriors := pipeline.take_posteriors(_LINES_AT_ONCE):
            out.write(json_lines(posteriors))
    out.flush()
    report_counts(pipeline)


def smooth(config: Config, paths: Sequence[Path], out: BinaryIO) -> None:
    """Write each target's smoothed series in turn. A model that learns first goes once through them all."""
    pipeline = Pipeline(config, refits_inline=True)
    tracking, batch = pipeline.tracking, read_whole(pipeline, paths)
    order = np.argsort(batch.readings[TIME], kind="stable")
    if tracking.schedule and len(order):
        tracking.absorb(Batch.of(batch.readings[:, order], batch.keys[order]))
        log.info("smoothing with %s", json_lines([tracking.parameters.params]).decode().strip())
    rows_by_id: dict[str, list[int]] = {id: [] for id in batch.ids}
    for row in order.tolist():
        rows_by_id[batch.ids[row]].append(row)
    for id, chosen in rows_by_id.items():
        try:
            smoothed = Smoothed(tracking, Batch.of(batch.readings[:, chosen], 0))
        except ObservationError as error:
            log.warning("target %r: %s", id, error)
            pipeline.count(np.full(len(chosen), Outcome.DIVERGED, np.uint8))
            continue
        pipeline.count(smoothed.outcomes)
        _write_series(tracking, id, smoothed, out)
    out.flush()
    report_counts(pipeline)


def read_whole(pipeline: Pipeline, paths: Sequence[Path]) -> Batch:
    """The files' usable rows, not yet counted. The others are counted, and the first few of them logged."""
    shown, batches = Counter[Outcome](), []
    for _ in _feed(pipeline, paths):
        batch, sources = pipeline.read()
        check(pipeline.tracking.limits, batch.readings, batch.outcomes)
        _show(pipeline.refusals(batch, sources), shown)
        pipeline.count(batch.outcomes[batch.outcomes != Outcome.APPLIED])
        batches.append((batch, batch.outcomes == Outcome.APPLIED))
    whole = Batch.of(
        np.hstack([batch.readings[:, usable] for batch, usable in batches]),
        np.concatenate([batch.keys[usable] for batch, usable in batches]),
    )
    whole.ids = [sys.intern(id) for batch, usable in batches for id in itertools.compress(batch.ids, usable)]
    return whole


def _write_series(tracking: Tracking, id: str, smoothed: Smoothed, out: BinaryIO) -> None:
    absorbed = np.flatnonzero(smoothed.outcomes <= LAST_ABSORBED)
    for start in range(0, len(absorbed), _LINES_AT_ONCE):
        chosen = absorbed[start : start + _LINES_AT_ONCE]
        columns = {"id": [id] * len(chosen), **tracking.describer.smoothed(smoothed.estimates[chosen])}
        if smoothed.path is not None:
            columns["path"] = [tracking.named.labels[state] for state in smoothed.path[chosen].tolist()]
        out.write(json_lines(rows(columns)))


def _feed(pipeline: Pipeline, paths: Sequence[Path]) -> Iterator[None]:
    """Pauses whenever the pipeline holds a batch, and at the end."""
    for path in paths:
        name = str(path)
        for line, payload in read_messages(path):
            pipeline.receive(f"{name}:{line}", payload)
            while pipeline.unabsorbed >= ROWS_AT_ONCE:
                yield
    yield


def _show(refusals: list[Refusal], shown: Counter[Outcome]) -> None:
    for refusal in refusals:
        shown[refusal.outcome] += 1
        if shown[refusal.outcome] <= _REFUSALS_SHOWN and refusal.outcome != Outcome.DUPLICATE:
            log.warning("%s: %s", refusal.source, refusal.reason)


def report_counts(pipeline: Pipeline) -> None:
    """Raises if nothing was usable."""
    counts = pipeline.counts()
    if not counts.keys() & {"started", "applied"}:
        values = ", ".join(pipeline.tracking.named.value_names)
        raise TrackerError(
            f"no usable observation ({format_counts(counts)}); expected JSON Lines with id, t and {values}"
        )
    log.info("%s", format_counts(counts))

"""The pipeline over files: `replay` and `smooth`."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from engine.readings import LAST_ABSORBED, TIME, Outcome
from engine.screening import check
from engine.structs import Matrix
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
        while posteriors := pipeline.take_posteriors(_LINES_AT_ONCE):
            out.write(json_lines(posteriors))
    _finish(pipeline, out)


def smooth(config: Config, paths: Sequence[Path], out: BinaryIO) -> None:
    """Write each target's smoothed series in turn. A model that learns first goes once through them all."""
    pipeline, shown = Pipeline(config, refits_inline=True), Counter[Outcome]()
    tracking = pipeline.tracking
    parts: dict[str, list[Matrix]] = defaultdict(list)
    for _ in _feed(pipeline, paths):
        batch, sources = pipeline.read()
        check(tracking.limits, batch.readings, batch.outcomes)
        rows_by_id: dict[str, list[int]] = defaultdict(list)
        for row in np.flatnonzero(batch.outcomes == Outcome.APPLIED).tolist():
            rows_by_id[batch.ids[row]].append(row)
        for id, chosen in rows_by_id.items():
            parts[id].append(batch.readings[:, chosen])
        _show(pipeline.refusals(batch, sources), shown)
        pipeline.count(batch.outcomes[batch.outcomes != Outcome.APPLIED])
    series = {id: np.hstack(parts.pop(id)) for id in list(parts)}
    if tracking.schedule and series:
        _learn(tracking, series)
    for id, readings in series.items():
        try:
            smoothed = Smoothed(tracking, Batch.of(readings[:, np.argsort(readings[TIME], kind="stable")], 0))
        except ObservationError as error:
            log.warning("target %r: %s", id, error)
            pipeline.count(np.full(readings.shape[1], Outcome.DIVERGED, np.uint8))
            continue
        pipeline.count(smoothed.outcomes)
        _write_series(tracking, id, smoothed, out)
    _finish(pipeline, out)


def _learn(tracking: Tracking, series: dict[str, Matrix]) -> None:
    readings = np.hstack(list(series.values()))
    keys = np.repeat(np.arange(len(series)), [each.shape[1] for each in series.values()])
    order = np.argsort(readings[TIME], kind="stable")
    tracking.absorb(Batch.of(readings[:, order], keys[order]))
    log.info(
        "smoothing with %s", ", ".join(f"{key} = {value:.4g}" for key, value in tracking.parameters.params.items())
    )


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


def _finish(pipeline: Pipeline, out: BinaryIO) -> None:
    out.flush()
    counts = pipeline.counts()
    if not counts.keys() & {"started", "applied"}:
        values = ", ".join(pipeline.tracking.named.value_names)
        raise TrackerError(
            f"no usable observation ({format_counts(counts)}); expected JSON Lines with id, t and {values}"
        )
    log.info("%s", format_counts(counts))

"""Tracks and fixes, taken from a pipeline as it runs."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from engine.readings import TIME, VALUES, Outcome
from engine.screening import check
from tracker.gathering import Growing, Numbering, Part
from tracker.ingest.batches import Batch
from tracker.publish.columns import Columns, Sometimes, length, values_of
from tracker.scoring.series import Numbers, Series, axes_of
from tracker.scoring.tracks import NORMAL_95, Tracks, TracksBuilder
from tracker.tracking import Tracking


class Fixes:
    """The positions of the rows that are within their limits, whatever the filter makes of them."""

    def __init__(self, tracking: Tracking) -> None:
        self._tracking, self._axes = tracking, axes_of(tracking.describer.mean_names)
        self._ids, self._kept = Numbering(), Growing()

    def add(self, batch: Batch) -> None:
        """Before it is absorbed."""
        outcomes = batch.outcomes.copy()
        check(self._tracking.limits, batch.readings, outcomes)
        rows = np.flatnonzero(outcomes == Outcome.APPLIED)
        places = {name: np.full(len(rows), np.nan) for name in self._axes}
        for value, numbers in zip(self._tracking.named.values, batch.readings[VALUES:], strict=False):
            if value.name in places:
                # Of the sensors that share a name, a row has at most one.
                places[value.name] = np.fmax(places[value.name], numbers[rows])
        target = self._ids.of([batch.ids[row] for row in rows.tolist()])
        self._kept.add({"target": target, "t": batch.readings[TIME, rows], **places})

    def series(self) -> Series:
        column = self._kept.take
        values = {name: each for name in self._axes if not np.isnan(each := column(name)).all()}
        return Series([*self._ids], column("target"), column("t"), values).ordered()


def gather_tracks(batches: Iterable[Columns]) -> Tracks | None:
    builder = TracksBuilder()
    for posteriors in batches:
        builder.from_scans |= "existence" in posteriors
        head: Part = {"target": builder.ids.of(posteriors["id"]), "t": _numbers(posteriors["t"])}
        count = length(posteriors)
        states = values_of(posteriors.get("state", [""] * count), count)
        builder.add(0.0, head | _estimates(posteriors, count), [state or None for state in states])
        for forecast in posteriors.get("predictions", ()):
            builder.add(forecast["dt"].value, head | _estimates(forecast, count))
    return builder.build()


def _estimates(columns: Columns, count: int) -> Part:
    part: Part = {
        (key, name): _numbers(each) for key in ("mean", "probs") for name, each in columns.get(key, {}).items()
    }
    if "r95" in columns:
        return part | {"r95": _numbers(columns["r95"])}
    by_first = "cov" in columns and "x" not in columns["mean"]
    return part | {"r95": NORMAL_95 * np.sqrt(columns["cov"][:, 0, 0].clip(0)) if by_first else np.full(count, np.nan)}


def _numbers(column: Any) -> Numbers:
    numbers, present = (column.column, column.present) if isinstance(column, Sometimes) else (column, True)
    return np.where(present & np.isfinite(numbers), numbers, np.nan)

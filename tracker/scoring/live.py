"""Tracks and fixes, taken from a pipeline as it runs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from engine.readings import TIME, VALUES, Outcome
from tracker.config.schema import Config
from tracker.gathering import Growing, Numbering, Part
from tracker.ingest.batches import Batch
from tracker.pipeline import Pipeline
from tracker.publish.columns import Columns, Sometimes, length, values_of
from tracker.scoring.posteriors import NORMAL_95, Gatherer
from tracker.scoring.reference import LARGEST, LIMITS
from tracker.scoring.series import Numbers, Series, axes_of


class FixKeeper(Pipeline):
    """Keeps the positions of the rows that can be read, whatever the filter makes of them."""

    def __init__(self, config: Config, *, refits_inline: bool) -> None:
        super().__init__(config, refits_inline=refits_inline)
        self._names = ["t", *axes_of(self.tracking.describer.mean_names)]
        self._ids, self._kept = Numbering(), Growing()

    def read(self) -> tuple[Batch, Callable[[int], str]]:
        batch, source_of = super().read()
        rows = np.full((len(self._names), len(batch.keys)), np.nan)
        rows[0] = batch.readings[TIME]
        for value, numbers in zip(self.tracking.named.values, batch.readings[VALUES:], strict=False):
            if value.name in self._names[1:]:
                # Of the sensors that share a name, a row has at most one.
                np.copyto(rows[self._names.index(value.name)], numbers, where=~np.isnan(numbers))
        beyond = abs(rows) > [[LIMITS.get(name, LARGEST)] for name in self._names]
        kept = np.flatnonzero((batch.outcomes == Outcome.APPLIED) & ~beyond.any(axis=0))
        target = self._ids.of([batch.ids[row] for row in kept.tolist()])
        self._kept.add({"target": target, **dict(zip(self._names, rows[:, kept], strict=True))})
        return batch, source_of

    def fixes(self) -> Series:
        column = self._kept.take
        values = {name: each for name in self._names[1:] if not np.isnan(each := column(name)).all()}
        return Series([*self._ids], column("target"), column("t"), values).ordered()


def gather(gatherer: Gatherer, posteriors: Columns) -> None:
    gatherer.from_scans |= "existence" in posteriors
    head: Part = {"target": gatherer.ids.of(posteriors["id"]), "t": _numbers(posteriors["t"])}
    count = length(posteriors)
    present = head | _estimates(posteriors, count)
    states = values_of(posteriors.get("state", [""] * count), count)
    gatherer.add(0.0, present, [state or None for state in states])
    for forecast in posteriors.get("predictions", ()):
        gatherer.add(forecast["dt"].value, head | _estimates(forecast, count))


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

"""A recording's rows as one series for each target."""

import numpy as np

from engine.learning.pool import Pool
from engine.readings import TIME, Outcome
from engine.structs import Integers
from tracker.config.named import NamedModel
from tracker.errors import FitError
from tracker.ingest.batches import Batch
from tracker.ingest.order import in_order


def pool_of(named: NamedModel, batch: Batch) -> tuple[Pool, Integers]:
    """The rows marked APPLIED as a series for each target, and which rows those are. Repeats are so marked."""
    rows = np.flatnonzero(batch.outcomes == Outcome.APPLIED)
    if not len(rows):
        raise FitError("too little data: there is no usable observation")
    # Most often each target's rows are in order already, which spares the far slower sort by time and rank.
    rows = rows[np.argsort(batch.keys[rows], kind="stable")]
    if ((np.diff(batch.keys[rows]) == 0) & (np.diff(batch.readings[TIME][rows]) <= 0)).any():
        order, repeats = in_order(batch.keys[rows], batch.readings.take(rows, axis=1), named.precedence)
        batch.outcomes[rows[repeats]] = Outcome.DUPLICATE
        rows = rows[order[batch.outcomes[rows[order]] == Outcome.APPLIED]]
    bounds = np.concatenate([[0], np.flatnonzero(np.diff(batch.keys[rows])) + 1, [len(rows)]])
    return Pool(batch.readings.take(rows, axis=1), bounds, np.full((len(bounds) - 1, 1), np.nan)), rows

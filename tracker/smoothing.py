"""One whole series, each step of it estimated from all its observations."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from engine.filter import Filter
from engine.filters.discrete import Discrete, most_likely_path
from engine.readings import TIME, VALUES, Outcome
from engine.screening import check
from engine.series import filter_series, smooth_series
from engine.structs import Codes, Integers, Matrix
from tracker.errors import ObservationError
from tracker.ingest.batches import Batch
from tracker.ingest.order import in_order
from tracker.tracking import Tracking


class Smoothed:
    """Arrays with a row for each observation, in the order given. What the model lacks is None.

    An observation that was refused counts as one that observed nothing. Rows before the track could start are NaN.
    """

    t: NDArray[np.float64]
    loglik: float
    outcomes: Codes
    mean: Matrix | None = None
    cov: Matrix | None = None
    r95: Matrix | None = None
    probs: Matrix | None = None
    ess: Matrix | None = None

    def __init__(self, tracking: Tracking, batch: Batch) -> None:
        readings, outcomes, self.t = batch.readings, batch.outcomes, batch.readings[TIME]
        if not len(outcomes):
            raise ObservationError("the series is empty")
        check(tracking.limits, readings, outcomes)
        if (outcomes != Outcome.APPLIED).any():
            for row in np.flatnonzero(outcomes == Outcome.BAD_TIME)[:1].tolist():
                raise ObservationError(f"row {row}: {tracking.reader.reason(batch, row)}")
            readings[VALUES:, outcomes != Outcome.APPLIED] = np.nan
        # Where the rows are in order already, as they nearly always are, nothing is copied.
        self._given_order: Integers | slice = slice(None)
        if (self.t[1:] <= self.t[:-1]).any():
            order, repeats = in_order(batch.keys, readings, tracking.named.precedence)
            repeats = repeats[outcomes[repeats] == Outcome.APPLIED]
            readings[VALUES:, repeats], outcomes[repeats] = np.nan, Outcome.DUPLICATE
            readings, outcomes, self._given_order = (
                np.ascontiguousarray(readings[:, order]),
                outcomes[order],
                np.argsort(order),
            )
        self._filter: Filter = tracking.smoother
        self._readings = readings
        try:
            self.loglik, estimates = smooth_series(self._filter, readings, outcomes)
        except FloatingPointError:
            raise ObservationError(tracking.named.latest_fault() or "the model's numbers do not stay finite") from None
        self.outcomes, self.estimates = outcomes[self._given_order], estimates[self._given_order]
        vars(self).update(tracking.describer.arrays(self.estimates))

    @cached_property
    def path(self) -> Integers | None:
        """An HMM's most likely sequence of states, as indices. It need not pass through each step's likeliest."""
        if not isinstance(hmm := self._filter.own, Discrete):
            return None
        path, count = np.zeros(len(self.t), np.int64), hmm.count
        states = filter_series(self._filter, self._readings, np.zeros(len(path), np.uint8))
        most_likely_path(hmm, self._readings[TIME], states, np.zeros((count, count)), path)
        return path[self._given_order]

"""One whole series, each step of it estimated from all its observations."""

import itertools
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from engine.filter import Filter
from engine.filters.discrete import Discrete
from engine.filters.viterbi import most_likely_path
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
        if (outcomes != Outcome.APPLIED.value).any():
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
        starts = _sift(tracking, readings, outcomes) if tracking.named.config.outliers.enabled else [0]
        try:
            parts = [
                smooth_series(self._filter, np.ascontiguousarray(readings[:, start:stop]), outcomes[start:stop])
                for start, stop in itertools.pairwise([*starts, len(outcomes)])
            ]
        except FloatingPointError:
            raise ObservationError(tracking.named.latest_fault() or "the model's numbers do not stay finite") from None
        self.loglik = sum(loglik for loglik, _ in parts)
        estimates = np.vstack([own for _, own in parts]) if len(parts) > 1 else parts[0][1]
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


def _sift(tracking: Tracking, readings: Matrix, outcomes: Codes) -> list[int]:
    """Mark and blank what a live track would refuse as outliers. Returns the rows at which tracks begin."""
    live, starts = outcomes.copy(), [0]
    counts = tracking.sift(readings, live)
    for row in np.flatnonzero(live == Outcome.RESTARTED).tolist():
        # In hindsight, the outliers just before belong to the new track.
        first = row
        while row - first + 1 < counts[row] and live[first - 1] == Outcome.OUTLIER:
            first -= 1
        live[first:row], outcomes[first] = Outcome.APPLIED, Outcome.RESTARTED
        starts.append(first)
    readings[VALUES:, live == Outcome.OUTLIER], outcomes[live == Outcome.OUTLIER] = np.nan, Outcome.OUTLIER
    return starts

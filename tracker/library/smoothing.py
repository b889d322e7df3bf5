"""One whole series, each step of it estimated from all its observations."""

import itertools
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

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
        _screen(tracking, batch)
        readings, outcomes, self._given_order = _in_time_order(tracking, batch)
        self.t, self._filter = batch.readings[TIME], tracking.smoother
        starts = _apply_guard(tracking, readings, outcomes) if tracking.named.config.outliers.enabled else [0]
        spans = [slice(*ends) for ends in itertools.pairwise([*starts, len(outcomes)])]
        self._tracks = [np.ascontiguousarray(readings[:, span]) for span in spans]
        try:
            parts = [
                smooth_series(self._filter, track, outcomes[span])
                for track, span in zip(self._tracks, spans, strict=True)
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
        paths = [np.zeros(track.shape[1], np.int64) for track in self._tracks]
        for track, path in zip(self._tracks, paths, strict=True):
            states = filter_series(self._filter, track, np.zeros(len(path), np.uint8))
            most_likely_path(hmm, track[TIME], states, np.zeros((hmm.count, hmm.count)), path)
        return np.concatenate(paths)[self._given_order]


def _screen(tracking: Tracking, batch: Batch) -> None:
    """Mark and blank the rows whose values are bad. A bad stamp has no place in the series, and raises."""
    if not len(outcomes := batch.outcomes):
        raise ObservationError("the series is empty")
    check(tracking.limits, batch.readings, outcomes)
    if (outcomes != Outcome.APPLIED.value).any():
        for row in np.flatnonzero(outcomes == Outcome.BAD_TIME)[:1].tolist():
            raise ObservationError(f"row {row}: {tracking.reader.reason(batch, row)}")
        batch.readings[VALUES:, outcomes != Outcome.APPLIED] = np.nan


def _in_time_order(tracking: Tracking, batch: Batch) -> tuple[Matrix, Codes, Integers | slice]:
    """Its readings and outcomes, with repeats marked and blanked; and the index that gives their order back."""
    readings, outcomes = batch.readings, batch.outcomes
    # Where the rows are in order already, as they nearly always are, nothing is copied.
    if not (readings[TIME, 1:] <= readings[TIME, :-1]).any():
        return readings, outcomes, slice(None)
    order, repeats = in_order(batch.keys, readings, tracking.named.precedence)
    repeats = repeats[outcomes[repeats] == Outcome.APPLIED]
    readings[VALUES:, repeats], outcomes[repeats] = np.nan, Outcome.DUPLICATE
    return np.ascontiguousarray(readings[:, order]), outcomes[order], np.argsort(order)


def _apply_guard(tracking: Tracking, readings: Matrix, outcomes: Codes) -> list[int]:
    """Mark and blank what a live track would refuse as outliers. Returns the rows at which tracks begin."""
    live, starts = outcomes.copy(), [0]
    counts = tracking.sift(readings, live)
    for row in np.flatnonzero(live == Outcome.RESTARTED).tolist():
        # In hindsight, the readings that were refused just before belong to the new track.
        first = row
        while row - first + 1 < counts[row] and live[first - 1] in (Outcome.OUTLIER, Outcome.IMPOSSIBLE):
            first -= 1
        live[first:row], outcomes[first] = Outcome.APPLIED, Outcome.RESTARTED
        starts.append(first)
    readings[VALUES:, live == Outcome.OUTLIER], outcomes[live == Outcome.OUTLIER] = np.nan, Outcome.OUTLIER
    return starts

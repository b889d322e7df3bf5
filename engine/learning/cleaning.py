"""What a live refit leaves out of its windows: long gaps, outliers, and the start that a filter has yet to forget."""

import numpy as np

from engine.filter import Filter
from engine.learning.pool import Pool, predict
from engine.readings import TIME, by_pattern, values_of
from engine.structs import Flags, Matrix, Vector

_LONG_GAP, _MOST_GAPS = 10.0, 3
"""A gap is so many times longer than all but so many of its series' steps. What recurs, as between bursts, is none."""
_LONE = 12.0
"""In typical deficits of log density. Gaussian noise goes this far less than once in a million."""
_PASSES = 4
_MOST_OUTLIERS = 0.25
_SETTLING = 3
_PROBES = 16
_ROUGHEST = 0.5
FORGOTTEN = 0.02
"""A mean difference in log predictive density that no longer matters."""


def cut_at_gaps(pool: Pool) -> Pool:
    gaps = []
    for series in pool.series():
        dt = np.diff(series[TIME], prepend=series[TIME, 0])
        moves = np.sort(dt[dt > 0])
        gaps.append(dt > _LONG_GAP * moves[max(len(moves) - 1 - _MOST_GAPS, len(moves) // 2)] if len(moves) else dt > 0)
    return pool.cut_before(np.concatenate(gaps))


def find_outliers(filter: Filter, pool: Pool, wild: float) -> Flags:
    """Readings that the filter refuses, that are far out and alone or else `wild`, or whose series has many such.

    The gates go by the spread of the densities themselves, not by what the model expects, so they cut nothing from
    noise that is merely larger than the running model thinks. A surprise that the next reading bears out is a
    manoeuvre, and stays.
    """
    logliks, steps = predict(filter, pool), pool.steps
    gates = np.full((2, pool.rows), -np.inf)
    for _ in range(_PASSES):
        tighter = _gates(pool, logliks, wild)
        tighter[0] = np.where(steps < _SETTLING, tighter[1], tighter[0])
        if not ((logliks < tighter[0]) & ~(logliks < gates[0])).any():
            break
        gates = tighter
        logliks = predict(filter, pool, gates)
    far, beyond = logliks < gates
    suspect = far & ~beyond
    borne_out = np.append(suspect[1:] & (steps[1:] > 0), False) | np.append(False, suspect[:-1])
    outliers = beyond | (far & ~borne_out) | np.isinf(logliks)
    broken = np.add.reduceat(outliers, pool.bounds[:-1]) > _MOST_OUTLIERS * pool.lengths
    return np.asarray(outliers | np.isnan(logliks) | pool.each_row(broken))


def _gates(pool: Pool, logliks: Vector, wild: float) -> Matrix:
    """Readings of other values have other densities, so each kind is judged among its own."""
    gates, scored = np.full((2, pool.rows), -np.inf), np.isfinite(logliks) & (pool.steps > 0)
    for _, rows in by_pattern(values_of(pool.readings)):
        if len(own := logliks[rows[scored[rows]]]):
            low, top = np.quantile(own, [0.25, 0.9], method="higher")
            gates[:, rows] = top - max(top - low, 1.0) * np.array([[_LONE], [wild]])
    return gates


def forgetting(filter: Filter, pool: Pool, longest: int) -> Vector:
    """For each number of readings, how far a filter that has seen only those is from one that has seen as many again
    and more: the mean difference between their log densities of the next.
    """
    length = min(int(pool.lengths.max()) // 2, longest)
    pairs = np.flatnonzero(pool.steps % max(2 * length, 1) == 2 * length - 1)[:_PROBES] - 2 * length + 1
    if not len(pairs):
        return np.zeros(0)
    early, late = (
        predict(filter, Pool.of([pool.readings[:, row + skip : row + 2 * length] for row in pairs]))
        for skip in (0, length)
    )
    with np.errstate(invalid="ignore"):
        apart = abs(early.reshape(len(pairs), -1)[:, length:] - late.reshape(len(pairs), -1))
    return np.asarray(np.minimum(np.nan_to_num(apart, nan=1.0), 1.0).mean(axis=0))


def forgetting_time(differences: Vector, enough: float = FORGOTTEN, *, sampled: bool = False) -> int:
    """After which the differences stay small, on the whole. Those of a `sampled` filter end in its own noise."""
    if not len(differences):
        return 0
    if sampled:
        enough = float(np.clip(2 * differences[len(differences) // 2 :].mean(), enough, _ROUGHEST))
    ahead = np.convolve(differences, np.ones(5))[4:] / np.minimum(np.arange(len(differences), 0, -1), 5)
    return int(np.append(np.maximum(ahead, differences) <= enough, True).argmax())

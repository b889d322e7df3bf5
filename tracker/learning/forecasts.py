"""Calibration: the factors that make forecasts' radii hold what then happened."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from engine import summary
from engine.filter import Filter
from engine.filters.kalman.moments import DIFFUSE
from engine.learning.pool import Pool, forecast
from engine.readings import TIME
from engine.structs import Integers, Matrix, Vector
from engine.summary import COVERAGE, Layout
from tracker.config.guards import build_gate
from tracker.config.named import NamedModel
from tracker.learning.likelihoods import Likelihood
from tracker.publish.geodetic import apart, travel

Calibration = dict[str, Any]
"""Of one horizon: `dt`, `factor` by mode or as one number, the `forecasts` that were checked, their `coverage`."""

_MOST_FORECASTS = 2000
_NEAR = 2.0
"""A forecast is checked at a reading within this factor of its horizon."""
_TO_WIDEN, _TO_NARROW = 20.0, 200.0
"""Forecasts that do not overlap, of which so many move a factor half of the way, in logarithms. A few can show that a
radius is too small, but only many that it is too large."""
_ROUNDS, _WIDEST = 8, 10.0


def calibrate(named: NamedModel, pool: Pool) -> list[Calibration]:
    """For each horizon that these series can check. A surprise counts unless a live track would refuse it too."""
    if not (named.config.learning.calibrate and named.config.output.horizons and named.models and named.model.axes):
        return []
    filter = Likelihood(named, mid_track=True).filter()
    filter.block.gate[:] = next(reversed(build_gate(named).limits), np.inf)
    found = (_at_horizon(named, filter, pool, dt) for dt in sorted(set(named.config.output.horizons)))
    return [each for each in found if each]


def factors_at(calibrations: Sequence[Calibration], dt: float, layout: Layout) -> Vector:
    """By mode. Between horizons, and from 1 at no time ahead, they are interpolated."""
    modes, horizons = layout.errors - layout.probs, [0.0, *(each["dt"] for each in calibrations)]
    known: list[Any] = [
        np.ones(modes or 1),
        *([*each["factor"].values()] if modes else [each["factor"]] for each in calibrations),
    ]
    return np.array([np.interp(dt, horizons, own) for own in np.transpose(known)])


def rescale(calibrations: Sequence[Calibration], dt: float, layout: Layout, estimates: Matrix) -> None:
    """Of forecasts `dt` ahead, in place."""
    factors = mode_probabilities(layout, estimates) @ factors_at(calibrations, dt, layout)
    estimates[:, summary.RADIUS] *= factors
    estimates[:, layout.cov : layout.probs] *= factors[:, None] ** 2


def _at_horizon(named: NamedModel, filter: Filter, pool: Pool, horizon: float) -> Calibration | None:
    starts, ends = _pairs(pool, horizon)
    if not len(starts):
        return None
    horizons = np.full((2, pool.rows), np.nan)
    horizons[0, starts], horizons[1, ends] = pool.readings[TIME, ends] - pool.readings[TIME, starts], 0.0
    estimates = forecast(filter, pool, horizons)
    told, known = estimates[0, starts], estimates[1, ends]
    # Until a track has its velocity, its forecasts say nothing of the model.
    usable = (
        (pool.steps[starts] > 1) & (told[:, summary.RADIUS] ** 2 < DIFFUSE / 100) & ~np.isnan(known[:, summary.MEAN])
    )
    if not usable.any():
        return None
    starts, ends, told, known = starts[usable], ends[usable], told[usable], known[usable]
    alone = Pool.of([pool.readings[:, ends]]).cut_before(np.ones(len(ends), bool))
    fixes, modes = forecast(filter, alone, np.zeros((1, len(ends))))[0], mode_probabilities(filter.layout, told)
    # The later estimate leans towards the forecast, and the later reading adds its own noise: the truth is between.
    ratios = [
        np.nan_to_num(_distances(named, told, each) / told[:, summary.RADIUS], nan=np.inf) for each in (known, fixes)
    ]
    least, most = (_quantile_factors(each, modes) for each in ratios)
    gaps = np.diff(pool.readings[TIME, starts], prepend=-np.inf)
    counts = np.where(gaps < 0, 1.0, np.minimum(gaps / horizon, 1.0)) @ modes
    wanted = np.maximum(least, np.minimum(most, 1.0))
    factors = (wanted ** (counts / (counts + np.where(wanted > 1, _TO_WIDEN, _TO_NARROW)))).tolist()
    return {
        "dt": horizon,
        "factor": dict(zip(named.labels, factors, strict=True)) if named.labels else factors[0],
        "forecasts": len(starts),
        "coverage": float((ratios[0] <= modes @ factors).mean()),
    }


def _pairs(pool: Pool, horizon: float) -> tuple[Integers, Integers]:
    """Evenly spread rows, and for each the one of its series that is nearest to a horizon later."""
    starts, ends = [], []
    for first, series in zip(pool.bounds, pool.series(), strict=False):
        t = series[TIME]
        later = np.searchsorted((t[1:] + t[:-1]) / 2, t + horizon)
        near = np.flatnonzero((t[later] - t >= horizon / _NEAR) & (t[later] - t <= horizon * _NEAR))
        starts.append(first + near)
        ends.append(first + later[near])
    every = -(-sum(map(len, starts)) // _MOST_FORECASTS) or 1
    return np.concatenate(starts)[::every], np.concatenate(ends)[::every]


def _distances(named: NamedModel, first: Matrix, second: Matrix) -> Vector:
    positions = [each[:, summary.MEAN :][:, : named.model.axes] for each in (first, second)]
    steps = positions[0] - positions[1]
    if named.geodetic:
        origins = (each[:, summary.ORIGIN : summary.MEAN] for each in (first, second))
        steps[:, 0] = apart(*(travel(origin, own[:, :2])[0] for origin, own in zip(origins, positions, strict=True)))
        steps[:, 1] = 0.0
    return np.asarray(np.linalg.norm(steps, axis=1))


def mode_probabilities(layout: Layout, estimates: Matrix) -> Matrix:
    """(estimate, mode) probabilities; a filter without modes has one."""
    return estimates[:, layout.probs : layout.errors] if layout.errors > layout.probs else np.ones((len(estimates), 1))


def _quantile_factors(ratios: Vector, modes: Matrix) -> Vector:
    """Factors whose mean over a forecast's modes exceeds 95% of the ratios, in each mode by its probability."""
    factors = np.ones(modes.shape[1])
    for _ in range(_ROUNDS):
        excess = ratios / (modes @ factors)
        factors *= [np.quantile(excess, COVERAGE, weights=own + 1e-12, method="inverted_cdf") for own in modes.T]
        factors = factors.clip(1 / _WIDEST, _WIDEST)
    return factors

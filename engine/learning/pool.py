"""Series that are learned from together, and the pass of any filter over them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.block import NO_SOURCE
from engine.filter import Filter
from engine.jit import kernel, unlocked
from engine.numerics.lanes import copy
from engine.readings import TIME, Outcome
from engine.structs import Cube, Flags, Indices, Integers, Matrix, Struct, Vector

_LARGE = 10_000
_NO_GATES = np.zeros((2, 0))
_NEXT, _STOP, _SOURCE, _SPARE, _SKIPPED = range(5)


class Pool(Struct):
    """Independent series, end to end. None is empty."""

    readings: Matrix
    """(field, row), each series in time order."""
    bounds: Integers
    origins: Matrix
    """For each series, a time and the filter's state then; NaN for one that begins with the model's start law."""

    @staticmethod
    def of(series: Sequence[Matrix], origins: Matrix | None = None) -> "Pool":
        bounds = np.cumsum([0, *(each.shape[1] for each in series)])
        readings = np.ascontiguousarray(np.hstack(series))
        return Pool(readings, bounds, np.full((len(series), 1), np.nan) if origins is None else origins)

    @property
    def rows(self) -> int:
        return int(self.bounds[-1])

    @property
    def large(self) -> bool:
        """Whether a pass over it outlasts the Python round the pass, so that threads can share such work."""
        return self.rows >= _LARGE

    @property
    def lengths(self) -> Integers:
        return np.diff(self.bounds)

    @cached_property
    def steps(self) -> Integers:
        """Each row's place in its series."""
        return np.asarray(np.arange(self.rows) - self.each_row(self.bounds[:-1]))

    @property
    def usual_step(self) -> float:
        """The median of the steps that take any time; 1 if there are none."""
        dt = np.diff(self.readings[TIME])[self.steps[1:] > 0]
        return float(np.median(dt[dt > 0])) if dt.any() else 1.0

    def each_row(self, of_series: NDArray[Any]) -> NDArray[Any]:
        return np.repeat(of_series, self.lengths)

    def series(self) -> list[Matrix]:
        return np.split(self.readings, self.bounds[1:-1], axis=1)

    def keeping(self, kept: Flags) -> "Pool":
        ends = np.append(0, kept.cumsum())[self.bounds]
        return Pool(np.ascontiguousarray(self.readings[:, kept]), np.unique(ends), self.origins[np.diff(ends) > 0])

    def cut_before(self, rows: Flags) -> "Pool":
        """With a new series, from the start law, at each of these rows."""
        bounds = np.union1d(self.bounds, np.flatnonzero(rows))
        origins = np.full((len(bounds) - 1, self.origins.shape[1]), np.nan)
        origins[np.searchsorted(bounds, self.bounds[:-1])] = self.origins
        return Pool(self.readings, bounds, origins)


def predict(filter: Filter, pool: Pool, gates: Matrix = _NO_GATES) -> Vector:
    """Each reading's log predictive density: NaN before its series can start, and -inf if the filter refuses it.

    `gates` has two densities for each row. A reading below the second is skipped; so is one below the first,
    unless the reading before it was.
    """
    return _run(filter, pool, gates, np.zeros((0, pool.rows)))[0]


def follow(filter: Filter, pool: Pool) -> tuple[Vector, Matrix, Matrix]:
    """Those, and for each reading the estimate just before it and the one after it; NaN where there is none."""
    logliks, (after, before) = _run(filter, pool, _NO_GATES, np.zeros((1, pool.rows)), before=True)
    return logliks, before, after


def forecast(filter: Filter, pool: Pool, horizons: Matrix) -> Cube:
    """From the state after each reading, an estimate for each of its (any, row) horizons that is not NaN."""
    return _run(filter, pool, _NO_GATES, horizons)[1]


def _run(filter: Filter, pool: Pool, gates: Matrix, horizons: Matrix, *, before: bool = False) -> tuple[Vector, Cube]:
    width, logliks = min(len(filter.block.dt), len(pool.origins)), np.empty(pool.rows)
    states, lanes = np.empty((2 * width, filter.state_size)), np.zeros((width, 5), np.int64)
    estimates = np.full((len(horizons) + before, pool.rows, filter.layout.width), np.nan)
    _predict(filter, pool, gates, states, lanes, np.zeros(len(states)), logliks, horizons, estimates)
    return logliks, estimates


@unlocked
def _predict(
    filter: Filter,
    pool: Pool,
    gates: Matrix,
    states: Matrix,
    lanes: Indices,
    times: Vector,
    logliks: Vector,
    horizons: Matrix,
    estimates: Cube,
) -> None:
    """A lane follows one series after another, stepping between two rows of `states`, whose times are `times`."""
    block, begun, n = filter.block, len(lanes), len(lanes)
    for lane in range(n):
        lanes[lane, _SPARE] = 2 * lane
        _begin(pool, lane, lanes[lane], states, times)
    while n:
        for lane in range(n if len(estimates) > len(horizons) else 0):
            row, source = lanes[lane, _NEXT], lanes[lane, _SOURCE]
            if source != NO_SOURCE:
                _estimate(filter, states, source, pool.readings[TIME, row] - times[source], estimates[-1], row)
        for lane in range(n):
            row, source = lanes[lane, _NEXT], lanes[lane, _SOURCE]
            copy(block.reading[:, lane], pool.readings[:, row], len(pool.readings))
            block.key[lane], block.source[lane], block.destination[lane] = 0, source, lanes[lane, _SPARE]
            block.dt[lane] = 0.0 if source == NO_SOURCE else pool.readings[TIME, row] - times[source]
        filter.step(filter.own, states, n)
        for lane in range(n - 1, -1, -1):
            own, outcome = lanes[lane], block.outcome[lane]
            row, refused = own[_NEXT], np.nan if outcome == Outcome.NO_FIX else -np.inf
            loglik = logliks[row] = block.loglik[lane] if outcome == Outcome.APPLIED else refused
            own[_SKIPPED] = outcome != Outcome.APPLIED or (gates.shape[1] > 0 and loglik < gates[own[_SKIPPED], row])
            if not own[_SKIPPED]:
                times[own[_SPARE]] = pool.readings[TIME, row]
                own[_SOURCE], own[_SPARE] = own[_SPARE], own[_SPARE] ^ 1
                for index in range(len(horizons)):
                    if not np.isnan(horizons[index, row]):
                        _estimate(filter, states, own[_SOURCE], horizons[index, row], estimates[index], row)
            own[_NEXT] += 1
            if own[_NEXT] == own[_STOP] and begun < len(pool.origins):
                _begin(pool, begun, own, states, times)
                begun += 1
            elif own[_NEXT] == own[_STOP]:
                n -= 1
                for field in range(len(own)):
                    own[field] = lanes[n, field]


@kernel
def _begin(pool: Pool, series: int, lane: Integers, states: Matrix, times: Vector) -> None:
    lane[_NEXT], lane[_STOP], lane[_SOURCE], lane[_SKIPPED] = pool.bounds[series], pool.bounds[series + 1], NO_SOURCE, 0
    if not np.isnan(pool.origins[series, 0]):
        source = lane[_SOURCE] = lane[_SPARE] ^ 1
        times[source] = pool.origins[series, 0]
        copy(states[source], pool.origins[series][1:], states.shape[1])


@kernel
def _estimate(filter: Filter, states: Matrix, source: int, horizon: float, out: Matrix, row: int) -> None:
    filter.block.source[0], filter.block.destination[0] = source, row
    filter.summarise(filter.own, states, out, 0, horizon, 1)

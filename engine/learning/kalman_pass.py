"""The E-step of a Kalman model, with a series in each lane.

The backward pass is the disturbance smoother (Koopman 1993), which carries the gradient r of the later
observations' log-likelihood in the state, and its negative Hessian N. It inverts nothing, so steps of
no length and unobserved values need no special care.

A few long series would leave most lanes idle, so they are cut into pieces that run side by side. Each piece begins
where the one before it ended on the last sweep. Since a filter forgets, two or three sweeps bring the joints to
rest, and the result is then that of one pass.
"""

from functools import cache

import numpy as np

from engine import earth
from engine.filters.conditioning import GAIN, PRECISION, RESIDUAL
from engine.filters.gaussian import Gaussian, advance
from engine.filters.moments import Sparse, cell, moments_size, transform, turn
from engine.jit import entry, kernel
from engine.lanes import LANES, add_product, copy, dot, fill, set_product, total
from engine.learning.pool import Pool
from engine.model import Model, Slots
from engine.parameter import Kind, Slope, Values
from engine.readings import TIME
from engine.structs import Cube, Flags, Indices, Matrix, Struct

# For a disturbance of variance V, with gradient r and curvature N in it, the E-step sums rᵀVr and tr(NV), whose
# difference is twice the score of log V. For a bias it sums r and N themselves.
_SHOWN, _EXPECTED = range(2)

_SHORTEST_PIECE, _MOST_SWEEPS = 100, 10
_AT_REST, _ROUNDING = 1e-9, 1e-15


class KalmanPass:
    """Plain EM divides by the number of disturbances, most of which the data say little about, and so creeps.
    The weight here is their effective number, tr(NV), which has the same fixed points.
    """

    def __init__(self, model: Model, pool: Pool, slots: Slots) -> None:
        self._kalman, self._slots = Gaussian.create(model.for_learning(slots)), slots
        by_length = sorted(pool.series(), key=lambda series: series.shape[1])
        self._groups = [by_length[max(stop - LANES, 0) : stop] for stop in range(len(by_length), 0, -LANES)]
        self._traces = [Trace.create(self._kalman, group, LANES) for group in self._groups]

    def __call__(self, values: Values) -> tuple[float, dict[str, Slope]]:
        self._kalman.model.overwrite(values, self._slots)
        loglik, sums, slopes = 0.0, np.zeros((2, len(self._kalman.model.noise))), {}
        for number, trace in enumerate(self._traces):
            own, sweeps = self._filter(trace)
            loglik += own
            sums += self._smooth(trace)
            if sweeps > _MOST_SWEEPS:
                self._traces[number] = Trace.create(self._kalman, self._groups[number], len(trace.joined) // 4)
        for name, value in values.items():
            kind, slots = self._slots[name]
            shown, expected = sums[:, slots]
            if kind is Kind.REAL:
                slopes[name] = Slope(shown, expected)
            else:
                slopes[name] = Slope(kind.power * (shown - expected) / (2 * value), expected / 2)
        return loglik, slopes

    def _filter(self, trace: "Trace") -> tuple[float, int]:
        """The log-likelihood, and how many sweeps it took."""
        kalman, later = self._kalman, np.flatnonzero(trace.joined)
        size, starts = kalman.model.size, trace.starts
        starts[:, ~np.isfinite(starts[:size]).all(axis=0)] = kalman.start[:, None]
        sweeps = 0
        while True:
            loglik, ends, sweeps = _forward(kalman, trace), kalman.belief.state[:, later - 1], sweeps + 1
            if sweeps > len(later) or _at_rest(starts[:, later], ends, size):
                return loglik, sweeps
            starts[:, later] = ends

    def _smooth(self, trace: "Trace") -> Matrix:
        kalman, later = self._kalman, np.flatnonzero(trace.joined)
        trace.ends[:] = 0.0
        for _ in range(len(later) + 1):
            _backward(kalman, trace, sums := np.zeros((2, len(kalman.model.noise))))
            if _at_rest(trace.ends[:, later - 1], trace.adjoint[:, later], kalman.model.size):
                break
            trace.ends[:, later - 1] = trace.adjoint[:, later]
        return sums


_triangle = cache(np.tril_indices)


def _at_rest(before: Matrix, after: Matrix, size: int) -> bool:
    """Whether moments have stopped changing, on the scale of their own spread; or have broken down."""
    if not after.size:
        return True
    rows, columns = _triangle(size)
    spread = np.sqrt(abs(after[size + np.flatnonzero(rows == columns)]))
    allowed = _ROUNDING * abs(after)
    allowed[: moments_size(size)] += _AT_REST * np.vstack([spread, spread[rows] * spread[columns]])
    same = (abs(after - before) <= allowed) | (after == before) | (np.isnan(after) & np.isnan(before))
    return bool(same.all() or not np.isfinite(after[:size]).all())


class Trace(Struct):
    """Up to a block of windows, and what the forward pass leaves for the backward one. Axes: step, row, lane."""

    readings: Cube
    dt: Matrix
    device: Indices
    updates: Cube
    own_variance: Cube
    rotation: Cube
    adjoint: Matrix
    """r and N, laid out as a mean and a covariance."""
    F_transposed: Sparse
    joined: Flags
    """Whether a lane goes on from the one before it."""
    starts: Matrix
    """Each lane's state before its first step, and below, its adjoint after its last."""
    ends: Matrix

    @staticmethod
    def create(kalman: Gaussian, series: list[Matrix], most_lanes: int) -> "Trace":
        lengths, values = [each.shape[1] for each in series], len(kalman.evidence.records)
        steps, spare = max(lengths), most_lanes - len(series)
        if spare > 2 * len(series) and (piece := max(-(-sum(lengths) // spare), _SHORTEST_PIECE)) < steps / 3:
            steps = piece
        pieces = [(each, first) for each in series for first in range(0, each.shape[1], steps)]
        lanes = len(pieces)
        readings, before = np.full((steps, len(series[0]), lanes), np.nan), np.zeros((1, lanes))
        for lane, (each, first) in enumerate(pieces):
            # A short piece is padded with steps of no length that observe nothing.
            own, before[0, lane] = each[:, first : first + steps], each[TIME, max(first - 1, 0)]
            readings[:, TIME, lane] = own[TIME, -1]
            readings[: own.shape[1], :, lane] = own.T
        dt = np.diff(readings[:, TIME], axis=0, prepend=before)
        return Trace(
            readings=readings,
            dt=dt,
            device=np.zeros((steps, lanes), np.int64),
            updates=np.zeros((steps * values, GAIN + kalman.model.size, lanes)),
            own_variance=np.zeros((steps, values, lanes)),
            rotation=np.zeros((steps, 2, lanes)),
            adjoint=np.zeros((moments_size(kalman.model.size), LANES)),
            F_transposed=Sparse.like(kalman.dynamics.F.pattern.T.astype(float)),
            joined=np.array([first > 0 for _, first in pieces]),
            starts=np.repeat(kalman.start[:, None], lanes, axis=1),
            ends=np.zeros((moments_size(kalman.model.size), lanes)),
        )


@entry
def _forward(kalman: Gaussian, trace: Trace) -> float:
    """Filter the windows and return their log-likelihood."""
    block, state, n, loglik = kalman.block, kalman.belief.state, trace.dt.shape[1], 0.0
    values = len(kalman.evidence.records)
    for i in range(kalman.state_size):
        copy(state[i], trace.starts[i], n)
    for step in range(len(trace.dt)):
        for field in range(len(block.reading)):
            copy(block.reading[field], trace.readings[step, field], n)
        copy(block.dt, trace.dt[step], n)

        advance(kalman, n)

        loglik += total(block.loglik, n)
        for index in range(values):
            record = kalman.evidence.records[index]
            for row in range(len(record)):
                copy(trace.updates[step * values + index, row], record[row], n)
            copy(trace.own_variance[step, index], block.own_variance[index], n)
        for lane in range(n):
            trace.dt[step, lane], trace.device[step, lane] = block.dt[lane], block.device[lane]
            trace.rotation[step, 0, lane] = kalman.shift[earth.COS, lane]
            trace.rotation[step, 1, lane] = -kalman.shift[earth.SIN, lane]
    return loglik


@entry
def _backward(kalman: Gaussian, trace: Trace, sums: Matrix) -> None:
    """Add to `sums`, which is (statistic, entry of the model's noise)."""
    model, adjoint, n, values = kalman.model, trace.adjoint, trace.dt.shape[1], len(kalman.evidence.records)
    for row in range(len(adjoint)):
        copy(adjoint[row], trace.ends[row], n)
    for step in range(len(trace.dt) - 1, -1, -1):
        for index in range(values - 1, -1, -1):
            _undo_update(kalman, trace, step, index, sums)
        if model.latitude >= 0:
            turn(
                adjoint,
                kalman.model.size,
                model.axes,
                trace.rotation[step, 0],
                trace.rotation[step, 1],
                kalman.belief.rows[0],
                n,
            )
        _undo_prediction(kalman, trace, step, sums)


@kernel
def _undo_update(kalman: Gaussian, trace: Trace, step: int, index: int, sums: Matrix) -> None:
    """With u = e/s - k·r and D = 1/s + kᵀNk: r ← r + h u and N ← N - h(Nk)ᵀ - (Nk)hᵀ + D h hᵀ."""
    adjoint, size, n = trace.adjoint, kalman.model.size, trace.dt.shape[1]
    record, own_variance = trace.updates[step * len(kalman.evidence.records) + index], trace.own_variance[step, index]
    gain, Nk, u, D = record[GAIN:], kalman.belief.scratch[0], kalman.belief.rows[0], kalman.belief.rows[1]
    fill(u, 0.0, n)
    copy(D, record[PRECISION], n)
    for i in range(size):
        add_product(u, gain[i], adjoint[i], n)
        fill(Nk[i], 0.0, n)
        for j in range(size):
            add_product(Nk[i], adjoint[cell(size, i, j)], gain[j], n)
        add_product(D, gain[i], Nk[i], n)
    for lane in range(n):
        u[lane] = record[RESIDUAL, lane] * record[PRECISION, lane] - u[lane]
        device = trace.device[step, lane]
        noise, bias = kalman.model.device_noise[device, index], kalman.model.device_bias[device, index]
        sums[_SHOWN, noise] += own_variance[lane] * u[lane] ** 2
        sums[_EXPECTED, noise] += own_variance[lane] * D[lane]
        sums[_SHOWN, bias] += u[lane]
        sums[_EXPECTED, bias] += D[lane]

    h, sees = kalman.evidence.H.entries[index], kalman.evidence.H.pattern[index]
    for i in range(size):
        if sees[i]:
            add_product(adjoint[i], h[i], u, n)
        for j in range(i + 1):
            if sees[i] or sees[j]:
                N = adjoint[cell(size, i, j)]
                for lane in range(n):
                    N[lane] += h[i, lane] * (D[lane] * h[j, lane] - Nk[j, lane]) - Nk[i, lane] * h[j, lane]


@kernel
def _undo_prediction(kalman: Gaussian, trace: Trace, step: int, sums: Matrix) -> None:
    """r ← Fᵀr and N ← FᵀNF."""
    adjoint, size, dt, products = trace.adjoint, kalman.model.size, trace.dt[step], kalman.belief.rows[0]
    F, Q, n = kalman.dynamics.F, kalman.dynamics.Q, len(dt)
    kalman.model.discretise(dt, kalman.model.motion_p, F.entries, Q.entries, n)
    for i in range(size):
        index = kalman.model.noise_of_state[i]
        for j in range(size):
            if F.pattern[i, j]:
                copy(trace.F_transposed.entries[j, i], F.entries[i, j], n)
            if Q.pattern[i, j] and j <= i:
                weight = kalman.model.noise[index] * (1 if i == j else 2)
                set_product(products, adjoint[i], adjoint[j], n)
                sums[_SHOWN, index] += weight * dot(products, Q.entries[i, j], n)
                sums[_EXPECTED, index] += weight * dot(adjoint[cell(size, i, j)], Q.entries[i, j], n)
    transform(adjoint, trace.F_transposed, kalman.belief.scratch, n)

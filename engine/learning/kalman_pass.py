"""The E-step of a Kalman model, with a series in each lane.

The backward pass is the disturbance smoother (Koopman 1993), which carries the gradient r of the later
observations' log-likelihood in the state, and its negative Hessian N. It inverts nothing, so steps of
no length and unobserved values need no special care.

A few long series would leave most lanes idle, so they are cut into pieces that run side by side. Each piece begins
where the one before it ended on the last sweep. Since a filter forgets, two or three sweeps bring the joints to
rest, and the result is then that of one pass. Blocks of lanes run on all the cores, but depend only on the series.
"""

from functools import cache
from itertools import pairwise

import numpy as np

from engine.cpu.workers import hire, spread
from engine.filters.kalman.conditioning import GAIN, PRECISION, RESIDUAL
from engine.filters.kalman.gaussian import Gaussian, advance
from engine.filters.kalman.moments import Sparse, cell, moments_size, transform, turn
from engine.jit import kernel, unlocked
from engine.learning.pool import Pool
from engine.model import Model, Slots
from engine.numerics import earth
from engine.numerics.lanes import LANES, add_product, copy, dot, fill, set_product, total
from engine.parameter import Kind, Slope, Values
from engine.readings import TIME
from engine.structs import Cube, Flags, Indices, Matrix, Struct, Vector

# For a disturbance of variance V, with gradient r and curvature N in it, the E-step sums rᵀVr and tr(NV), whose
# difference is twice the score of log V. For a bias it sums r and N themselves.
_SHOWN, _EXPECTED = range(2)

_SHORTEST_PIECE, _MOST_SWEEPS = 100, 10
_BLOCK_ROWS, _MOST_BLOCKS = 48_000, 32
"""A block is worth a core from so many rows. Shorter pieces would take more sweeps."""
_FEWEST_HALVED = 48
"""Of lanes: a step of fewer than half these is mostly overhead."""
_AT_REST, _ROUNDING, _MOST_STIRRED = 1e-9, 1e-15, 1e-5


class KalmanPass:
    """Plain EM divides by the number of disturbances, most of which the data say little about, and so creeps.
    The weight here is their effective number, tr(NV), which has the same fixed points.
    """

    def __init__(self, model: Model, pool: Pool, slots: Slots) -> None:
        self._model, self._slots = model.for_learning(slots), slots
        self._series = sorted(pool.series(), key=lambda series: series.shape[1])
        blocks = min(1 << max(pool.rows // _BLOCK_ROWS, 1).bit_length() - 1, _MOST_BLOCKS)
        self._filters = tuple(Gaussian.create(self._model) for _ in range(hire(blocks)))
        self._sweep = Sweep.create(self._filters, self._series, blocks * LANES)

    def __call__(self, values: Values) -> tuple[float, dict[str, Slope]]:
        self._model.overwrite(values, self._slots)
        (loglik, sweeps), sums, slopes = self._filter(), self._smooth(), {}
        if sweeps > _MOST_SWEEPS:
            self._sweep = Sweep.create(self._filters, self._series, len(self._sweep.joined) // 4)
        for name, value in values.items():
            kind, slots = self._slots[name]
            shown, expected = sums[:, slots]
            if kind is Kind.REAL:
                slopes[name] = Slope(shown, expected)
            else:
                slopes[name] = Slope(kind.power * (shown - expected) / (2 * value), expected / 2)
        return loglik, slopes

    def _filter(self) -> tuple[float, int]:
        """The log-likelihood, and how many sweeps it took."""
        sweep, kalman, later = self._sweep, self._filters[0], np.flatnonzero(self._sweep.joined)
        size, starts = kalman.model.size, sweep.starts
        starts[:, ~np.isfinite(starts[:size]).all(axis=0)] = kalman.start[:, None]
        sweeps = 0
        while True:
            _forward(sweep)
            ends, sweeps = sweep.last_states[:, later - 1], sweeps + 1
            if sweeps > len(later) or _at_rest(starts[:, later], ends, size):
                return float(sweep.logliks.sum()), sweeps
            starts[:, later] = ends

    def _smooth(self) -> Matrix:
        sweep, later = self._sweep, np.flatnonzero(self._sweep.joined)
        sweep.ends[:] = 0.0
        for _ in range(len(later) + 1):
            _backward(sweep)
            if _at_rest(sweep.ends[:, later - 1], sweep.first_adjoints[:, later], self._filters[0].model.size):
                break
            sweep.ends[:, later - 1] = sweep.first_adjoints[:, later]
        return sum((trace.sums for trace in sweep.traces), np.zeros((2, len(self._model.noise))))


_triangle = cache(np.tril_indices)


def _at_rest(before: Matrix, after: Matrix, size: int) -> bool:
    """Whether moments have stopped changing, on the scale of their own spread; or have broken down."""
    if not after.size:
        return True
    rows, columns = _triangle(size)
    spread = np.sqrt(abs(after[size + np.flatnonzero(rows == columns)]))
    allowed = _ROUNDING * abs(after)
    # Far from the origin, the rounding of a position stirs the velocity too.
    stirred = np.where(spread > 0, allowed[:size] / spread.clip(1e-300), 0.0).max(axis=0)
    allowed[:size] += np.minimum(stirred, _MOST_STIRRED) * spread
    allowed[: moments_size(size)] += _AT_REST * np.vstack([spread, spread[rows] * spread[columns]])
    same = (abs(after - before) <= allowed) | (after == before) | (np.isnan(after) & np.isnan(before))
    return bool(same.all() or not np.isfinite(after[:size]).all())


class Trace(Struct):
    """Up to a block of windows, and what the forward pass leaves for the backward one. Axes: step, row, lane."""

    first: int
    """Its first lane among those of the sweep."""
    readings: Cube
    dt: Matrix
    device: Indices
    updates: Cube
    own_variance: Cube
    rotation: Cube
    adjoint: Matrix
    """r and N, laid out as a mean and a covariance."""
    F_transposed: Sparse
    sums: Matrix
    """(statistic, entry of the model's noise)."""

    @staticmethod
    def create(kalman: Gaussian, first_lane: int, pieces: list[tuple[Matrix, int]], longest: int) -> "Trace":
        """A piece is a series, and the step at which it begins."""
        lanes, values = len(pieces), len(kalman.evidence.records)
        steps = min(longest, max(each.shape[1] for each, _ in pieces))
        readings, before = np.full((steps, len(pieces[0][0]), lanes), np.nan), np.zeros((1, lanes))
        for lane, (each, first) in enumerate(pieces):
            # A short piece is padded with steps of no length that observe nothing.
            own, before[0, lane] = each[:, first : first + steps], each[TIME, max(first - 1, 0)]
            readings[:, TIME, lane] = own[TIME, -1]
            readings[: own.shape[1], :, lane] = own.T
        dt = np.diff(readings[:, TIME], axis=0, prepend=before)
        return Trace(
            first=first_lane,
            readings=readings,
            dt=dt,
            device=np.zeros((steps, lanes), np.int64),
            updates=np.zeros((steps * values, GAIN + kalman.model.size, lanes)),
            own_variance=np.zeros((steps, values, lanes)),
            rotation=np.zeros((steps, 2, lanes)),
            adjoint=np.zeros((moments_size(kalman.model.size), LANES)),
            F_transposed=Sparse.like(kalman.dynamics.F.pattern.T.astype(float)),
            sums=np.zeros((2, len(kalman.model.noise))),
        )


class Sweep(Struct):
    """All the lanes. The last axis of its matrices is the lane."""

    filters: tuple[Gaussian, ...]
    """One for each worker."""
    traces: tuple[Trace, ...]
    joined: Flags
    """Whether a lane goes on from the one before it."""
    starts: Matrix
    """Each lane's state before its first step, and below, after its last."""
    last_states: Matrix
    ends: Matrix
    """Each lane's adjoint after its last step, and below, before its first."""
    first_adjoints: Matrix
    logliks: Vector
    """Of each trace."""

    @staticmethod
    def create(filters: tuple[Gaussian, ...], series: list[Matrix], most_lanes: int) -> "Sweep":
        kalman, lengths = filters[0], [each.shape[1] for each in series]
        steps, few = max(lengths, default=1), 3 * len(series) < min(most_lanes, LANES)
        if few and (piece := max(-(-sum(lengths) // (most_lanes - len(series))), _SHORTEST_PIECE)) < steps / 3:
            steps = piece
        pieces = [(each, first) for each in series for first in range(0, each.shape[1], steps)]
        lanes, blocks = len(pieces), -(-len(pieces) // LANES)
        # An even number of blocks, so that no core waits for the odd one.
        blocks += blocks % 2 and most_lanes > LANES and lanes >= _FEWEST_HALVED
        bounds = np.linspace(0, lanes, blocks + 1).astype(int).tolist()
        starts, last_states = np.tile(kalman.start[:, None], (2, 1, lanes))
        ends, first_adjoints = np.zeros((2, moments_size(kalman.model.size), lanes))
        return Sweep(
            filters=filters,
            traces=tuple(Trace.create(kalman, a, pieces[a:b], steps) for a, b in pairwise(bounds)),
            joined=np.array([first > 0 for _, first in pieces], bool),
            starts=starts,
            last_states=last_states,
            ends=ends,
            first_adjoints=first_adjoints,
            logliks=np.zeros(blocks),
        )


@unlocked
def _forward(sweep: Sweep) -> None:
    spread(_filter_block, len(sweep.traces), len(sweep.filters), sweep)


@unlocked
def _backward(sweep: Sweep) -> None:
    spread(_smooth_block, len(sweep.traces), len(sweep.filters), sweep)


@kernel
def _filter_block(number: int, worker: int, sweep: Sweep) -> None:
    kalman, trace = sweep.filters[worker], sweep.traces[number]
    block, state, n, loglik = kalman.block, kalman.belief.state, trace.dt.shape[1], 0.0
    values = len(kalman.evidence.records)
    for i in range(kalman.state_size):
        copy(state[i], sweep.starts[i][trace.first :], n)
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
    for i in range(kalman.state_size):
        copy(sweep.last_states[i][trace.first :], state[i], n)
    sweep.logliks[number] = loglik


@kernel
def _smooth_block(number: int, worker: int, sweep: Sweep) -> None:
    kalman, trace, sums = sweep.filters[worker], sweep.traces[number], sweep.traces[number].sums
    model, adjoint, n, values = kalman.model, trace.adjoint, trace.dt.shape[1], len(kalman.evidence.records)
    for statistic in _SHOWN, _EXPECTED:
        fill(sums[statistic], 0.0, sums.shape[1])
    for row in range(len(adjoint)):
        copy(adjoint[row], sweep.ends[row][trace.first :], n)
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
    for row in range(len(adjoint)):
        copy(sweep.first_adjoints[row][trace.first :], adjoint[row], n)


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

"""The E-step of a Kalman model, with a series in each lane: the live filter forward, and the disturbances back.

A few long series would leave most lanes idle, so they are cut into pieces that run side by side. Each piece begins
where the one before it ended on the last sweep. Since a filter forgets, two or three sweeps bring the joints to
rest, and the result is then that of one pass. Blocks of lanes run on all the cores, but depend only on the series.
"""

from functools import cache
from itertools import pairwise

import numpy as np

from engine.cpu.workers import parallel_for, start_workers
from engine.filters.kalman.gaussian import Gaussian, advance
from engine.filters.kalman.moments import moments_size, turn
from engine.jit import kernel, unlocked
from engine.learning.disturbances import EXPECTED, SHOWN, Trace, undo_prediction, undo_update
from engine.learning.pool import Pool
from engine.model import Model, Slots
from engine.numerics import earth
from engine.numerics.lanes import LANES, copy, fill, total
from engine.parameter import Kind, Slope, Values
from engine.structs import Flags, Matrix, Struct, Vector

_SHORTEST_PIECE, _MOST_SWEEPS = 100, 10
_BLOCK_ROWS, _MOST_BLOCKS = 48_000, 32
"""A block is worth a core from so many rows. Shorter pieces would take more sweeps."""
_FEWEST_HALVED = 48
"""Of lanes: a step of fewer than half these is mostly overhead."""
_TOLERANCE, _ROUNDING, _MOST_STIRRED = 1e-9, 1e-15, 1e-5


class KalmanPass:
    """Plain EM divides by the number of disturbances, most of which the data say little about, and so creeps.
    The weight here is their effective number, tr(NV), which has the same fixed points.
    """

    def __init__(self, model: Model, pool: Pool, slots: Slots) -> None:
        self._model, self._slots = model.for_learning(slots), slots
        self._series = sorted(pool.series(), key=lambda series: series.shape[1])
        blocks = min(1 << max(pool.rows // _BLOCK_ROWS, 1).bit_length() - 1, _MOST_BLOCKS)
        self._filters = tuple(Gaussian.create(self._model) for _ in range(start_workers(blocks)))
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
            if sweeps > len(later) or _converged(starts[:, later], ends, size):
                return float(sweep.logliks.sum()), sweeps
            starts[:, later] = ends

    def _smooth(self) -> Matrix:
        sweep, later = self._sweep, np.flatnonzero(self._sweep.joined)
        sweep.ends[:] = 0.0
        for _ in range(len(later) + 1):
            _backward(sweep)
            if _converged(sweep.ends[:, later - 1], sweep.first_adjoints[:, later], self._filters[0].model.size):
                break
            sweep.ends[:, later - 1] = sweep.first_adjoints[:, later]
        return sum((trace.sums for trace in sweep.traces), np.zeros((2, len(self._model.noise))))


_triangle = cache(np.tril_indices)


def _converged(before: Matrix, after: Matrix, size: int) -> bool:
    """Whether moments have stopped changing, on the scale of their own spread; or have broken down."""
    if not after.size:
        return True
    rows, columns = _triangle(size)
    spread = np.sqrt(abs(after[size + np.flatnonzero(rows == columns)]))
    allowed = _ROUNDING * abs(after)
    # Far from the origin, the rounding of a position stirs the velocity too.
    stirred = np.where(spread > 0, allowed[:size] / spread.clip(1e-300), 0.0).max(axis=0)
    allowed[:size] += np.minimum(stirred, _MOST_STIRRED) * spread
    allowed[: moments_size(size)] += _TOLERANCE * np.vstack([spread, spread[rows] * spread[columns]])
    same = (abs(after - before) <= allowed) | (after == before) | (np.isnan(after) & np.isnan(before))
    return bool(same.all() or not np.isfinite(after[:size]).all())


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
    parallel_for(_filter_block, len(sweep.traces), len(sweep.filters), sweep)


@unlocked
def _backward(sweep: Sweep) -> None:
    parallel_for(_smooth_block, len(sweep.traces), len(sweep.filters), sweep)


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
    for statistic in SHOWN, EXPECTED:
        fill(sums[statistic], 0.0, sums.shape[1])
    for row in range(len(adjoint)):
        copy(adjoint[row], sweep.ends[row][trace.first :], n)
    for step in range(len(trace.dt) - 1, -1, -1):
        for index in range(values - 1, -1, -1):
            undo_update(kalman, trace, step, index, sums)
        if model.latitude >= 0:
            cosine, sine = trace.rotation[step, 0], trace.rotation[step, 1]
            turn(adjoint, model.size, model.axes, cosine, sine, kalman.belief.rows[0], n)
        undo_prediction(kalman, trace, step, sums)
    for row in range(len(adjoint)):
        copy(sweep.first_adjoints[row][trace.first :], adjoint[row], n)

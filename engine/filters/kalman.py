"""The Kalman filter, with a target in each lane and a time step of its own for each."""

import numpy as np

from engine import earth
from engine.block import NO_SOURCE, Block, interpret
from engine.elementary import LOG_TWO_PI, log
from engine.filters.moments import (
    Sparse,
    add_covariance,
    cell,
    moments_size,
    times_covariance,
    times_mean,
    transform,
    turn,
)
from engine.jit import inline, kernel
from engine.lanes import LANES, add_product, add_scaled, fill, set_product, total
from engine.model import DIFFUSE, Model
from engine.radius import gaussian_radius, gaussian_radius_table
from engine.readings import Outcome
from engine.structs import Cube, Matrix, Struct, Vector
from engine.summary import ORIGIN, horizons_in, summary_size

# Variances are raised by a few units in the last place, so that rounding cannot make a covariance indefinite.
_ROUNDING = 2.0**-49

# Rows of an update's record, which the E-step reads back. The gain's components follow.
RESIDUAL, PRECISION, GAIN = range(3)


class Kalman(Struct):
    """A state is its moments, the model's noise when they were computed, and for a geodetic model its origin."""

    model: Model
    block: Block
    horizons: Vector
    size: int
    state_size: int
    exact: bool
    start: Vector
    state: Matrix
    F: Sparse
    Q: Sparse
    H: Sparse
    shift: Matrix
    updates: Cube
    """(value, record row, lane); an unobserved value has zero precision and gain."""
    scratch: Cube
    rows: Matrix
    radius_table: Matrix

    @staticmethod
    def create(model: Model, horizons: Vector) -> "Kalman":
        size = len(model.start_mean)
        covariance = np.diag(model.start_variance)[np.tril_indices(size)]
        start = np.concatenate([model.start_mean, covariance, model.noise, [np.nan] * (2 * model.geodetic)])
        F, Q = model.transition(np.ones(1))
        return Kalman(
            model=model,
            block=Block.create(model, LANES),
            horizons=horizons,
            size=size,
            state_size=len(start),
            exact=True,
            start=start,
            state=np.zeros((len(start), LANES)),
            F=Sparse.like(F[..., 0]),
            Q=Sparse.like(Q[..., 0]),
            H=Sparse.like(model.observe(np.eye(size))),
            shift=np.zeros((4, LANES)),
            updates=np.zeros((len(model.period), GAIN + size, LANES)),
            scratch=np.zeros((size + 1, size, LANES)),
            rows=np.zeros((2, LANES)),
            radius_table=gaussian_radius_table(),
        )

    def with_model(self, model: Model) -> "Kalman":
        return Kalman.create(model, self.horizons)

    @kernel
    def step(self, states: Matrix, n: int) -> None:
        block, state = self.block, self.state
        _gather(self, states, n)
        advance(self, n)
        for i in range(self.size):
            # Zero times anything but a finite number is NaN.
            add_scaled(block.loglik, 0.0, state[i], n)
            add_scaled(block.loglik, 0.0, state[cell(self.size, i, i)], n)
        for lane in range(n):
            if self.model.latitude >= 0 and np.isnan(state[self.state_size - 1, lane]):
                block.outcome[lane] = Outcome.NO_FIX
            elif np.isfinite(block.loglik[lane]):
                block.outcome[lane] = Outcome.APPLIED
                destination = states[block.destination[lane]]
                for i in range(self.state_size):
                    destination[i] = state[i, lane]
            else:
                block.outcome[lane] = Outcome.DIVERGED

    @kernel
    def summarise(self, states: Matrix, summaries: Matrix, n: int) -> None:
        block, state, size = self.block, self.state, self.size
        _gather(self, states, n)
        for horizon in range(horizons_in(summaries, size)):
            if horizon:
                fill(block.dt, self.horizons[horizon] - self.horizons[horizon - 1], n)
                _predict(self, n)
            for lane in range(n):
                estimate = summaries[block.destination[lane]][summary_size(size, horizon) :]
                for i in range(size):
                    estimate[i] = state[i, lane]
                    for j in range(size):
                        estimate[size + i * size + j] = state[cell(size, i, j), lane]
                estimate[size + size * size] = gaussian_radius(
                    self.radius_table, estimate[size:], size, self.model.axes
                )
        if self.model.latitude >= 0:
            for lane in range(n):
                for i in range(2):
                    summaries[block.destination[lane], ORIGIN + i] = state[self.state_size - 2 + i, lane]


@kernel
def _gather(kalman: Kalman, states: Matrix, n: int) -> None:
    state = kalman.state
    for lane in range(n):
        row = kalman.block.source[lane]
        source = kalman.start if row == NO_SOURCE else states[row]
        for i in range(kalman.state_size):
            state[i, lane] = source[i]
    _allow_for_more_noise(kalman, n)


@kernel
def _allow_for_more_noise(kalman: Kalman, n: int) -> None:
    """Widen the states that were computed before a refit found more noise.

    A filter's error covariance is linear in the true variances, so the largest of their ratios bounds it.
    Without this, a track would stay too sure of itself for as long as the old filter's memory.
    """
    noise, state, factor, first = kalman.model.noise, kalman.state, kalman.rows[0], moments_size(kalman.size)
    fill(factor, 1.0, n)
    for index in range(len(noise)):
        assumed, current = state[first + index], noise[index]
        for lane in range(n):
            factor[lane], assumed[lane] = max(factor[lane], current / assumed[lane]), current
    if total(factor, n) > n:
        for row in range(kalman.size, first):
            set_product(state[row], state[row], factor, n)


@kernel
def advance(kalman: Kalman, n: int) -> None:
    """Take the lanes' states through the block's time steps and readings. Tracking and EM both call this."""
    model, block, state = kalman.model, kalman.block, kalman.state
    interpret(model, block, n)
    _predict(kalman, n)
    if model.latitude >= 0:
        shift = kalman.shift
        earth.recentre(state[kalman.state_size - 2 :], block.value[model.latitude :], shift, n)
        add_scaled(state[0], -1.0, shift[earth.EAST], n)
        add_scaled(state[1], -1.0, shift[earth.NORTH], n)
        turn(state, kalman.size, shift[earth.COS], shift[earth.SIN], kalman.rows[0], n)
    fill(block.loglik, 0.0, n)
    for index in range(len(block.value)):
        _update(kalman, index, n)


@kernel
def _predict(kalman: Kalman, n: int) -> None:
    kalman.model.discretise(kalman.block.dt, kalman.F.entries, kalman.Q.entries, n)
    transform(kalman.state, kalman.F, kalman.scratch, n)
    add_covariance(kalman.state, kalman.model.noise[0], kalman.Q, n)
    for i in range(kalman.size):
        variance = kalman.state[cell(kalman.size, i, i)]
        for lane in range(n):
            variance[lane] *= 1 + _ROUNDING


@kernel
def _update(kalman: Kalman, index: int, n: int) -> None:
    """Condition on one value, z = h·x + noise of variance r. Values have independent noise, so they take turns."""
    block, state, size, record = kalman.block, kalman.state, kalman.size, kalman.updates[index]
    z, r, loglik = block.value[index], block.variance[index], block.loglik
    residual, precision = record[RESIDUAL], record[PRECISION]
    Ph, hPh, correction = kalman.scratch[0], kalman.rows[0], kalman.rows[1]

    times_covariance(Ph, kalman.H, index, state, n)
    times_mean(hPh, kalman.H, index, Ph, n)
    times_mean(residual, kalman.H, index, state, n)
    for lane in range(n):
        value, variance = z[lane], r[lane]
        error, inverse = value - residual[lane], 1 / (hPh[lane] + variance)
        residual[lane], precision[lane] = (0.0, 0.0) if np.isnan(value) else (error, inverse)
        r[lane] = 0.0 if np.isnan(value) else variance
    for lane in range(n):
        density = (log(precision[lane]) - LOG_TWO_PI - residual[lane] ** 2 * precision[lane]) / 2
        # A value that fixes a diffuse component was not predicted: like an absent one, it scores nothing.
        loglik[lane] += density if precision[lane] > 2 / DIFFUSE else 0.0

    for i in range(size):
        gain = record[GAIN + i]
        set_product(gain, Ph[i], precision, n)
        add_product(state[i], gain, residual, n)
        # Joseph's form, (I - k h) P (I - k h)ᵀ + r k kᵀ, whose second term undoes the first one's rounding.
        for lane in range(n):
            correction[lane] = r[lane] * gain[lane] - _less(Ph[i, lane], gain[lane], hPh[lane])
        for j in range(i + 1):
            P, Ph_j, gain_j = state[cell(size, i, j)], Ph[j], record[GAIN + j]
            for lane in range(n):
                P[lane] = _less(P[lane], gain[lane], Ph_j[lane]) + correction[lane] * gain_j[lane]


@inline
def _less(a: float, b: float, c: float) -> float:
    return a - b * c

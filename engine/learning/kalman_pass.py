"""The E-step of a Kalman model, with a window in each lane.

The backward pass is the disturbance smoother (Koopman 1993), which carries the gradient r of the later
observations' log-likelihood in the state, and its negative Hessian N. It inverts nothing, so steps of
no length and unobserved values need no special care.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from engine import earth
from engine.filters.conditioning import GAIN, PRECISION, RESIDUAL
from engine.filters.gaussian import Gaussian, advance
from engine.filters.moments import Sparse, cell, moments_size, transform, turn
from engine.jit import entry, kernel
from engine.lanes import LANES, add_product, copy, dot, fill, set_product, total
from engine.learning.pool import Pool
from engine.model import Model
from engine.parameter import Kind, Slope, Values
from engine.readings import TIME
from engine.structs import Cube, Indices, Integers, Matrix, Struct

# For a disturbance of variance V, with gradient r and curvature N in it, the E-step sums rᵀVr and tr(NV), whose
# difference is twice the score of log V. For a bias it sums r and N themselves.
_SHOWN, _EXPECTED = range(2)


class KalmanPass:
    """Plain EM divides by the number of disturbances, most of which the data say little about, and so creeps.
    The weight here is their effective number, tr(NV), which has the same fixed points.
    """

    def __init__(self, model: Model, pool: Pool, slots: Mapping[str, tuple[Kind, Integers]]) -> None:
        """`slots` says where each parameter's entries stand in the model's noise."""
        biased = model.calibrated or any(kind is Kind.REAL for kind, _ in slots.values())
        # The copy of the noise is this object's own, and is overwritten for each evaluation.
        self._kalman, self._slots = Gaussian.create(replace(model.with_noise(model.noise), calibrated=biased)), slots
        by_length = sorted(pool.series(), key=lambda series: series.shape[1])
        self._traces = [Trace.create(self._kalman, by_length[i : i + LANES]) for i in range(0, len(by_length), LANES)]

    def __call__(self, values: Values) -> tuple[float, dict[str, Slope]]:
        noise = self._kalman.model.noise
        for name, value in values.items():
            kind, slots = self._slots[name]
            noise[slots] = value**kind.power
        loglik, sums, slopes = 0.0, np.zeros((2, len(noise))), {}
        for trace in self._traces:
            loglik += _forward(self._kalman, trace)
            _backward(self._kalman, trace, sums)
        for name, value in values.items():
            kind, slots = self._slots[name]
            shown, expected = sums[:, slots]
            if kind is Kind.REAL:
                slopes[name] = Slope(shown, expected)
            else:
                slopes[name] = Slope(kind.power * (shown - expected) / (2 * value), expected / 2)
        return loglik, slopes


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

    @staticmethod
    def create(kalman: Gaussian, windows: list[Matrix]) -> "Trace":
        steps, lanes, values = windows[-1].shape[1], len(windows), len(kalman.evidence.records)
        readings = np.full((steps, len(windows[0]), lanes), np.nan)
        for lane, window in enumerate(windows):
            # A short window is padded with steps of no length that observe nothing.
            readings[:, TIME, lane] = window[TIME, -1]
            readings[: window.shape[1], :, lane] = window.T
        dt = np.diff(readings[:, TIME], axis=0, prepend=readings[:1, TIME])
        return Trace(
            readings=readings,
            dt=dt,
            device=np.zeros((steps, lanes), np.int64),
            updates=np.zeros((steps * values, GAIN + kalman.model.size, lanes)),
            own_variance=np.zeros((steps, values, lanes)),
            rotation=np.zeros((steps, 2, lanes)),
            adjoint=np.zeros((moments_size(kalman.model.size), LANES)),
            F_transposed=Sparse.like(kalman.dynamics.F.pattern.T.astype(float)),
        )


@entry
def _forward(kalman: Gaussian, trace: Trace) -> float:
    """Filter the windows and return their log-likelihood."""
    block, state, n, loglik = kalman.block, kalman.belief.state, trace.dt.shape[1], 0.0
    values = len(kalman.evidence.records)
    for i in range(kalman.state_size):
        fill(state[i], kalman.start[i], n)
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
        fill(adjoint[row], 0.0, n)
    for step in range(len(trace.dt) - 1, -1, -1):
        for index in range(values - 1, -1, -1):
            _undo_update(kalman, trace, step, index, sums)
        if model.latitude >= 0:
            turn(adjoint, kalman.model.size, trace.rotation[step, 0], trace.rotation[step, 1], kalman.belief.rows[0], n)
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

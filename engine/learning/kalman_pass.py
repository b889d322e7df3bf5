"""The E-step of a Kalman model, with a window in each lane.

The backward pass is the disturbance smoother (Koopman 1993), which carries the gradient r of the later
observations' log-likelihood in the state, and its negative Hessian N. It inverts nothing, so steps of
no length and unobserved values need no special care.
"""

import numpy as np

from engine import earth
from engine.filters.conditioning import GAIN, PRECISION, RESIDUAL
from engine.filters.gaussian import Gaussian, advance
from engine.filters.moments import Sparse, cell, moments_size, transform, turn
from engine.jit import entry, kernel
from engine.ladder import ticks_at
from engine.lanes import LANES, add_product, add_scaled, copy, dot, fill, set_product, set_scaled, total
from engine.readings import TIME
from engine.structs import Cube, Matrix, Struct, Vector

# For a disturbance of variance V, with gradient r and curvature N in it, the E-step sums rᵀVr and
# tr(NV) and counts its components. The expected squared size, in units of V, is count + SHOWN - EXPECTED.
SHOWN, EXPECTED, COMPONENTS = range(3)


class Trace(Struct):
    """Up to a block of windows, and what the forward pass leaves for the backward one. Axes: step, row, lane."""

    readings: Cube
    dt: Matrix
    surprise: Matrix
    """Each observation's squared, normalised innovation."""
    updates: Cube
    own_variance: Cube
    rotation: Cube
    adjoint: Matrix
    """r and N, laid out as a mean and a covariance."""
    F_transposed: Sparse

    @staticmethod
    def create(kalman: Gaussian, windows: list[Matrix]) -> "Trace":
        steps, lanes, values = max(map(len, windows)), len(windows), len(kalman.evidence.records)
        readings, dt = np.full((steps, windows[0].shape[1], lanes), np.nan), np.zeros((steps, lanes))
        for lane, window in enumerate(windows):
            # A short window is padded with steps of no length that observe nothing.
            readings[: len(window), :, lane], dt[1 : len(window), lane] = window, np.diff(window[:, TIME])
            if step := kalman.model.step:
                dt[1 : len(window), lane] = step * np.diff([ticks_at(t, step) for t in window[:, TIME]])
            readings[len(window) :, TIME, lane] = window[-1, TIME]
        return Trace(
            readings=readings,
            dt=dt,
            surprise=np.zeros((steps, lanes)),
            updates=np.zeros((steps * values, GAIN + kalman.model.size, lanes)),
            own_variance=np.zeros((steps, values, lanes)),
            rotation=np.zeros((steps, 2, lanes)),
            adjoint=np.zeros((moments_size(kalman.model.size), LANES)),
            F_transposed=Sparse.like(kalman.dynamics.F.pattern.T.astype(float)),
        )


@entry
def forward(kalman: Gaussian, trace: Trace, gate: float, before: Matrix) -> float:
    """Filter the windows and return their log-likelihood.

    An observation whose surprise passes `gate` is undone, with `before` as scratch; such a pass serves
    only to find outliers.
    """
    block, state, n, loglik = kalman.block, kalman.belief.state, trace.dt.shape[1], 0.0
    values = len(kalman.evidence.records)
    for i in range(kalman.state_size):
        fill(state[i], kalman.start[i], n)
    fill(block.dt, 0.0, n)
    for step in range(len(trace.dt)):
        for field in range(len(block.reading)):
            copy(block.reading[field], trace.readings[step, field], n)
        add_scaled(block.dt, 1.0, trace.dt[step], n)
        if gate < np.inf:
            for i in range(kalman.state_size):
                copy(before[i], state[i], n)

        advance(kalman, n)

        loglik += total(block.loglik, n)
        surprise = trace.surprise[step]
        fill(surprise, 0.0, n)
        for index in range(values):
            record = kalman.evidence.records[index]
            for row in range(len(record)):
                copy(trace.updates[step * values + index, row], record[row], n)
            copy(trace.own_variance[step, index], block.own_variance[index], n)
            for lane in range(n):
                surprise[lane] += record[RESIDUAL, lane] ** 2 * record[PRECISION, lane]
        copy(trace.rotation[step, 0], kalman.shift[earth.COS], n)
        set_scaled(trace.rotation[step, 1], -1.0, kalman.shift[earth.SIN], n)
        for lane in range(n):
            if surprise[lane] > gate:
                copy(state[:, lane], before[:, lane], kalman.state_size)
            else:
                block.dt[lane] = 0.0
    return loglik


@entry
def backward(kalman: Gaussian, trace: Trace, sums: Matrix) -> None:
    """After an ungated forward pass, add to `sums`, which is (statistic, entry of the model's noise)."""
    model, adjoint, n, values = kalman.model, trace.adjoint, trace.dt.shape[1], len(kalman.evidence.records)
    for row in range(len(adjoint)):
        fill(adjoint[row], 0.0, n)
    for step in range(len(trace.dt) - 1, -1, -1):
        for index in range(values - 1, -1, -1):
            _undo_update(kalman, trace, step, index, sums[:, model.noise_of_value[index]])
        if model.latitude >= 0:
            turn(adjoint, kalman.model.size, trace.rotation[step, 0], trace.rotation[step, 1], kalman.belief.rows[0], n)
        _undo_prediction(kalman, trace, step, sums)


@kernel
def _undo_update(kalman: Gaussian, trace: Trace, step: int, index: int, sums: Vector) -> None:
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
        sums[SHOWN] += own_variance[lane] * u[lane] ** 2
        sums[EXPECTED] += own_variance[lane] * D[lane]
        sums[COMPONENTS] += own_variance[lane] * record[PRECISION, lane] > 0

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
        for lane in range(n):
            sums[COMPONENTS, index] += Q.entries[i, i, lane] > 0
        for j in range(size):
            if F.pattern[i, j]:
                copy(trace.F_transposed.entries[j, i], F.entries[i, j], n)
            if Q.pattern[i, j] and j <= i:
                weight = kalman.model.noise[index] * (1 if i == j else 2)
                set_product(products, adjoint[i], adjoint[j], n)
                sums[SHOWN, index] += weight * dot(products, Q.entries[i, j], n)
                sums[EXPECTED, index] += weight * dot(adjoint[cell(size, i, j)], Q.entries[i, j], n)
    transform(adjoint, trace.F_transposed, kalman.belief.scratch, n)

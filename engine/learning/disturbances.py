"""One step back of the disturbance smoother (Koopman 1993), with a series in each lane.

It carries the gradient r of the later observations' log-likelihood in the state, and its negative Hessian N. It
inverts nothing, so steps of no length and unobserved values need no special care.
"""

import numpy as np

from engine.filters.kalman.conditioning import GAIN, PRECISION, RESIDUAL
from engine.filters.kalman.gaussian import Gaussian
from engine.filters.kalman.moments import Sparse, cell, moments_size, transform
from engine.jit import kernel
from engine.numerics.lanes import LANES, add_product, copy, dot, fill, set_product
from engine.readings import TIME
from engine.structs import Cube, Indices, Matrix, Struct

# For a disturbance of variance V, with gradient r and curvature N in it, the E-step sums rᵀVr and tr(NV), whose
# difference is twice the score of log V. For a bias it sums r and N themselves.
SHOWN, EXPECTED = range(2)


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


@kernel
def undo_update(kalman: Gaussian, trace: Trace, step: int, index: int, sums: Matrix) -> None:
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
        sums[SHOWN, noise] += own_variance[lane] * u[lane] ** 2
        sums[EXPECTED, noise] += own_variance[lane] * D[lane]
        sums[SHOWN, bias] += u[lane]
        sums[EXPECTED, bias] += D[lane]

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
def undo_prediction(kalman: Gaussian, trace: Trace, step: int, sums: Matrix) -> None:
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
                sums[SHOWN, index] += weight * dot(products, Q.entries[i, j], n)
                sums[EXPECTED, index] += weight * dot(adjoint[cell(size, i, j)], Q.entries[i, j], n)
    transform(adjoint, trace.F_transposed, kalman.belief.scratch, n)

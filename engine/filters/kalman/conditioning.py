"""Conditioning Gaussians in lanes on linear evidence, z = H x + noise of covariance R."""

import math
from functools import cache

import numpy as np

from engine.filters.kalman.moments import DIFFUSE, Belief, Sparse, cell, times_covariance, times_mean
from engine.jit import inline, kernel
from engine.numerics.elementary import LOG_TWO_PI, exp, log
from engine.numerics.lanes import LANES, add_product, add_scaled, count_numbers, fill, set_product, set_scaled
from engine.numerics.triangular import factor, solve_lower, solve_lower_columns
from engine.structs import Cube, Flags, Matrix, Struct, Vector

# Rows of an update's record, which smoothing and the E-step read back. The gain's components follow.
RESIDUAL, PRECISION, GAIN = range(3)

_NODES, _FAR = 32, 100.0
_DOUBTFUL, _BELIEVED, _BEYOND_ANY_GATE = 8.0**2, 0.9, 1e100
_CANCELLED = 1e-9


class Evidence(Struct):
    z: Matrix
    """NaN where unobserved."""
    H: Sparse
    R: Cube
    dense: bool
    """Whether R has more than its diagonal. If so, conditioning overwrites z, H and R."""
    heavy: Flags
    tails: Cube
    """For each heavy-tailed value, multiples of its variance and their weights, the widest first."""
    widths: Vector
    """The mean of those multiples, without the far tail that may make it infinite."""
    gated: Flags
    surprise: Vector
    """The squared distance of the gated values from their forecast, in standard deviations of Gaussian noise."""
    records: Cube
    """(value, row, lane); an unobserved value has zero precision and gain."""

    @staticmethod
    def create(z: Matrix, H: Matrix, dense: bool, dof: Vector, gated: Flags) -> "Evidence":
        values, size = H.shape
        tails = np.array([_scale_mixture(each) for each in dof.tolist()])
        widths = np.where(dof > 0, (np.minimum(tails[:, 0], _FAR) * tails[:, 1]).sum(axis=1), 1.0)
        R, records = np.zeros((values, values, LANES)), np.zeros((values, GAIN + size, LANES))
        return Evidence(z, Sparse.like(H), R, dense, dof > 0, tails, widths, gated, np.zeros(LANES), records)


@cache
def _scale_mixture(dof: float) -> Matrix:
    """Student's t is a Gaussian whose variance is inverse-gamma distributed: this is a quadrature of that law."""
    if not dof:
        return np.ones((2, _NODES))
    spread = min(math.sqrt(2 / dof), 1.0)
    grid = np.linspace(math.asinh(30 / spread), -math.asinh(4), _NODES)
    logs = spread * np.sinh(grid)
    weights = np.cosh(grid) * np.exp(-dof / 2 * (logs + np.exp(-logs) - 1))
    return np.array([np.exp(logs), np.maximum(weights / weights.sum(), 1e-250)])


@kernel
def condition(belief: Belief, evidence: Evidence, loglik: Vector, n: int) -> None:
    """Adds the evidence's log density to `loglik`. Values whose noise is independent can take turns."""
    fill(evidence.surprise, 0.0, n)
    if evidence.dense:
        factor(evidence.R, len(evidence.z), n)
        solve_lower(evidence.R, evidence.z, n)
        solve_lower_columns(evidence.R, evidence.H.entries, n)
    for index in range(len(evidence.z)):
        if count_numbers(evidence.z[index], n):
            _update(belief, evidence, index, loglik, n)
        else:
            for row in range(GAIN + belief.size):
                fill(evidence.records[index, row], 0.0, n)


@kernel
def _update(belief: Belief, evidence: Evidence, index: int, loglik: Vector, n: int) -> None:
    """Condition on one value, z = h·x + noise of variance r."""
    state, size, record = belief.state, belief.size, evidence.records[index]
    z, r, residual, precision = evidence.z[index], evidence.R[index, index], record[RESIDUAL], record[PRECISION]
    Ph, hPh, correction = belief.scratch[0], belief.rows[0], belief.rows[1]
    density, doubt, squared = belief.rows[2], belief.rows[3], belief.rows[6]

    times_covariance(Ph, evidence.H, index, state, n)
    times_mean(hPh, evidence.H, index, Ph, n)
    times_mean(residual, evidence.H, index, state, n)
    for lane in range(n):
        value, variance = z[lane], r[lane]
        error, spread = value - residual[lane], hPh[lane] + variance
        residual[lane], r[lane] = (0.0, 0.0) if np.isnan(value) else (error, variance)
        precision[lane] = 0.0 if np.isnan(value) or spread <= 0 else 1 / spread
    for lane in range(n):
        squared[lane] = residual[lane] ** 2 * precision[lane]
        density[lane] = (log(precision[lane]) - LOG_TWO_PI - squared[lane]) / 2
    usual = belief.rows[7]
    if belief.diffuse:
        set_scaled(usual, evidence.widths[index], r, n)
    if evidence.heavy[index]:
        _allow_for_tails(belief, evidence, index, n)
        for lane in range(n):
            # Passed as absorbed, a value that the tails explain away would keep a wrong track from restarting.
            doubted = squared[lane] > _DOUBTFUL and residual[lane] ** 2 * precision[lane] < _BELIEVED * squared[lane]
            squared[lane] = _BEYOND_ANY_GATE if doubted else squared[lane]
    for i in range(size):
        set_product(record[GAIN + i], Ph[i], precision, n)
    if belief.diffuse:
        for lane in range(n):
            if not np.isnan(z[lane]) and _resolve_diffuse(belief, evidence, index, lane):
                # With nothing to compare it to, it is as wide as its tails make it on average.
                precision[lane], doubt[lane], squared[lane], r[lane] = 0.0, 0.0, 0.0, usual[lane]
    if evidence.gated[index]:
        add_scaled(evidence.surprise, 1.0, squared, n)
    for lane in range(n):
        # A value that fixes a diffuse component was not predicted: like an absent one, it scores nothing.
        loglik[lane] += density[lane] if precision[lane] > 2 / DIFFUSE else 0.0

    for i in range(size):
        gain = record[GAIN + i]
        add_product(state[i], gain, residual, n)
        # Joseph's form, (I - k h) P (I - k h)ᵀ + r k kᵀ, holds for any gain, and undoes its own rounding.
        for lane in range(n):
            correction[lane] = r[lane] * gain[lane] - _less(Ph[i, lane], gain[lane], hPh[lane])
        for j in range(i + 1):
            P, Ph_j, gain_j = state[cell(size, i, j)], Ph[j], record[GAIN + j]
            for lane in range(n):
                P[lane] = _less(P[lane], gain[lane], Ph_j[lane]) + correction[lane] * gain_j[lane]
            if evidence.heavy[index]:
                for lane in range(n):
                    P[lane] += doubt[lane] * Ph[i, lane] * Ph_j[lane]


@inline
def _less(a: float, b: float, c: float) -> float:
    return a - b * c


@kernel
def _allow_for_tails(belief: Belief, evidence: Evidence, index: int, n: int) -> None:
    """Match the mean and covariance of the posterior under a mixture of noise variances.

    The gain takes the posterior mean of 1 / (hPh + r); its variance, times the squared residual, is the doubt
    that widens the covariance.
    """
    hPh, evidence_sum, density, doubt = belief.rows[0], belief.rows[1], belief.rows[2], belief.rows[3]
    residual, precision = evidence.records[index, RESIDUAL], evidence.records[index, PRECISION]
    r, scales, weights = evidence.R[index, index], evidence.tails[index, 0], evidence.tails[index, 1]
    mean_precision, mean_noise = belief.rows[4], belief.rows[5]
    for row in evidence_sum, doubt, mean_precision, mean_noise:
        fill(row, 0.0, n)
    for lane in range(n):
        # Densities are taken relative to the widest component's exponent, which no other exceeds.
        density[lane] = residual[lane] ** 2 / (2 * (hPh[lane] + scales[0] * r[lane]))
    for node in range(_NODES):
        for lane in range(n):
            inverse = 1 / (hPh[lane] + scales[node] * r[lane])
            share = weights[node] * math.sqrt(inverse) * exp(density[lane] - residual[lane] ** 2 * inverse / 2)
            evidence_sum[lane] += share
            mean_precision[lane] += share * inverse
            mean_noise[lane] += share * inverse * scales[node]
            doubt[lane] += share * inverse * inverse
    for lane in range(n):
        if precision[lane]:
            precision[lane] = mean_precision[lane] / evidence_sum[lane]
            r[lane] *= mean_noise[lane] / mean_precision[lane]
            doubt[lane] = residual[lane] ** 2 * max(doubt[lane] / evidence_sum[lane] - precision[lane] ** 2, 0.0)
            density[lane] = math.log(evidence_sum[lane]) - density[lane] - LOG_TWO_PI / 2
        else:
            doubt[lane] = 0.0


@kernel
def _resolve_diffuse(belief: Belief, evidence: Evidence, index: int, lane: int) -> bool:
    """If the value sees the covariance's infinite part, take the gain from that part, and reduce it (Koopman 1997)."""
    size, infinite = belief.size, belief.state[belief.diffuse :, lane]
    h, seen = evidence.H.entries[index, :, lane], belief.scratch[1, :, lane]
    spread = scale = 0.0
    for i in range(size):
        scale += h[i] ** 2 * infinite[cell(size, i, i)]
    if not scale:
        return False
    for i in range(size):
        seen[i] = 0.0
        for j in range(size):
            seen[i] += infinite[cell(size, i, j)] * h[j]
        spread += h[i] * seen[i]
    if spread <= _CANCELLED * scale:
        return False
    for i in range(size):
        gain = evidence.records[index, GAIN + i, lane] = seen[i] / spread
        for j in range(i + 1):
            before = infinite[cell(size, i, j)]
            after = before - gain * seen[j]
            infinite[cell(size, i, j)] = after if abs(after) > _CANCELLED * abs(before) else 0.0
    # What has no infinite variance left can have no infinite covariance either, whatever rounding says.
    for i in range(size):
        for j in range(i):
            if not (infinite[cell(size, i, i)] and infinite[cell(size, j, j)]):
                infinite[cell(size, i, j)] = 0.0
    return True

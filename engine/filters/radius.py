"""The radius round the mean that holds 95% of a Gaussian or of a weighted cloud."""

import math
from functools import cache

import numpy as np
from numpy.polynomial import chebyshev, legendre, polynomial

from engine.jit import kernel, reduction
from engine.numerics.lanes import dot
from engine.structs import Matrix, Vector
from engine.summary import COVERAGE

_DEGREE = 9
_BISECTIONS, _BETWEEN_SIFTINGS = 24, 4


@cache
def gaussian_radius_table() -> Matrix:
    """Coefficients in (c, b) of the squared radius for principal variances (1, b, c); good to 1e-5.

    A standard normal is a direction u times a chi-distributed length, so the mass within r is the mean
    over u of the chi-squared distribution function at r² / (u₁² + b u₂² + c u₃²).
    """
    nodes, weights = legendre.leggauss(20)
    height, turn = (nodes[:, None] + 1) / 2, (nodes + 1) * np.pi / 4
    weight = np.outer(weights, weights).ravel() / 4
    first = np.repeat(height**2, len(nodes))
    second, third = (((1 - height**2) * side(turn) ** 2).ravel() for side in (np.cos, np.sin))
    ratios = (chebyshev.chebpts2(_DEGREE + 1) + 1) / 2
    spread = first + ratios[None, :, None] * second + ratios[:, None, None] * third
    squared = 3.84 + 2 * np.add.outer(ratios, ratios)
    erf = np.vectorize(math.erf)  # Quicker than importing scipy's.
    for _ in range(5):
        x = squared[..., None] / spread
        density = np.sqrt(x / (2 * np.pi)) * np.exp(-x / 2)
        squared -= ((erf(np.sqrt(x / 2)) - 2 * density) @ weight - COVERAGE) / (density / spread @ weight)
    inverse = np.linalg.inv(polynomial.polyvander(ratios, _DEGREE))
    return np.ascontiguousarray(inverse @ squared @ inverse.T)


@kernel
def _principal_variances(cov: Vector, size: int, axes: int) -> tuple[float, float, float]:
    """Eigenvalues, largest first, of the leading `axes` square of a covariance given row by row."""
    xx = cov[0]
    if axes == 1:
        return xx, 0.0, 0.0
    xy, yy = cov[1], cov[size + 1]
    if axes == 2:
        middle, half_gap = (xx + yy) / 2, math.sqrt(((xx - yy) / 2) ** 2 + xy**2)
        return middle + half_gap, middle - half_gap, 0.0
    xz, yz, zz = cov[2], cov[size + 2], cov[2 * size + 2]
    middle = (xx + yy + zz) / 3
    xx, yy, zz = xx - middle, yy - middle, zz - middle
    scale = math.sqrt((xx**2 + yy**2 + zz**2 + 2 * (xy**2 + xz**2 + yz**2)) / 6)
    determinant = xx * (yy * zz - yz**2) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
    angle = math.acos(max(-1.0, min(1.0, determinant / (2 * scale**3 + 1e-300)))) / 3
    largest, least = middle + 2 * scale * math.cos(angle), middle + 2 * scale * math.cos(angle + 2 * math.pi / 3)
    return largest, 3 * middle - largest - least, least


@kernel
def gaussian_radius(table: Matrix, cov: Vector, size: int, axes: int) -> float:
    largest, middle, least = _principal_variances(cov, size, axes)
    if largest <= 0:
        return 0.0
    b, c, squared = middle / largest, least / largest, 0.0
    for i in range(_DEGREE if axes == 3 else 0, -1, -1):
        row = 0.0
        for j in range(_DEGREE, -1, -1):
            row = row * b + table[i, j]
        squared = squared * c + row
    return math.sqrt(squared * largest)


@reduction
def _mass_within(squared_distances: Vector, weights: Vector, limit: float) -> float:
    mass = 0.0
    for i in range(len(weights)):
        weight = weights[i]
        mass += weight if squared_distances[i] <= limit else 0.0
    return mass


@kernel
def cloud_radius(squared_distances: Vector, weights: Vector) -> float:
    """By bisection, which vectorises where a sort would not. Markov's inequality gives the upper end.

    Now and then it keeps only the points still in doubt, and so uses up both arrays.
    """
    n, wanted = len(weights), COVERAGE
    low, high = 0.0, dot(squared_distances, weights, n) / (1 - COVERAGE)
    for _ in range(_BISECTIONS // _BETWEEN_SIFTINGS):
        below = 0.0
        for _ in range(_BETWEEN_SIFTINGS):
            middle = (low + high) / 2
            mass = _mass_within(squared_distances, weights[:n], middle)
            low, high, below = (low, middle, below) if mass >= wanted else (middle, high, mass)
        kept, floor = 0, low or -1.0
        for i in range(n):
            squared = squared_distances[i]
            squared_distances[np.uint64(kept)], weights[np.uint64(kept)] = squared, weights[i]
            kept += (squared > floor) & (squared <= high)
        n, wanted = kept, wanted - below
    return math.sqrt(high)

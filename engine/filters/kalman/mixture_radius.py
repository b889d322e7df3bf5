"""The radius round a point that holds 95% of a mixture of Gaussians.

A standard normal is a direction times a chi-distributed length. So along each of a few lines through a Gaussian's mean,
the mass inside a sphere is known exactly, and only the directions are summed over.
"""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial, legendre

from engine.jit import inline, kernel
from engine.numerics.elementary import exp, polynomial
from engine.numerics.lanes import add_product, add_scaled, dot, fill, set_scaled
from engine.structs import Matrix, Struct, Vector
from engine.summary import COVERAGE

_LEVEL_LINES, _RINGS, _LINES_A_RING = 32, 4, 24
_FARTHEST = 8.0
"""In standard deviations."""
_TOLERANCE, _SECANTS, _MOST_STEPS = 1e-4, 8, 60


def _scaled_tails(s: float) -> float:
    """The normal's two tails beyond s, over exp(-s² / 2)."""
    return math.erfc(s / math.sqrt(2)) * math.exp(s * s / 2)


# The same in powers of 4 / (4 + s); good to 1e-6.
_MILLS: tuple[Any, ...] = tuple(
    Chebyshev.interpolate(lambda t: np.vectorize(_scaled_tails)(4 / t - 4), 7, domain=[4 / (4 + _FARTHEST), 1])
    .convert(kind=Polynomial)
    .coef.tolist()
)


class Mixture(Struct):
    """Each vector has an entry for every line of every part."""

    directions: Matrix
    """One row an axis, and then their weights."""
    weight: Vector
    nearest: Vector
    """Where the line passes nearest to the centre, in standard deviations from the part's mean."""
    miss: Vector
    """The squared distance there."""
    precision: Vector
    """The inverse of the variance along the line."""
    mass: Vector

    @staticmethod
    def create(parts: int, axes: int) -> "Mixture":
        directions = _directions(axes)
        return Mixture(directions, *np.zeros((5, parts * directions.shape[1])))


@cache
def _directions(axes: int) -> Matrix:
    """Over half the sphere, since a line runs both ways."""
    if axes < 2:
        return np.ones((2, 1))
    if axes == 2:
        turn = np.pi * (np.arange(_LEVEL_LINES) + 0.5) / _LEVEL_LINES
        return np.array([np.cos(turn), np.sin(turn), np.full(_LEVEL_LINES, 1 / _LEVEL_LINES)])
    height, weight = (np.tile(each[_RINGS:], _LINES_A_RING) for each in legendre.leggauss(2 * _RINGS))
    turn, level = np.pi * (2 * np.arange(len(height)) + 0.5) / len(height), np.sqrt(1 - height**2)
    return np.array([level * np.cos(turn), level * np.sin(turn), height, weight / _LINES_A_RING])


@kernel
def set_part(mixture: Mixture, part: int, share: float, offset: Vector, factors: Matrix, axes: int) -> float:
    """Its mean is `offset` from the centre, and its covariance L D Lᵀ. Returns its mean squared distance."""
    n, spread, squared = mixture.directions.shape[1], 0.0, 0.0
    along, nearest, miss = mixture.weight[part * n :], mixture.nearest[part * n :], mixture.miss[part * n :]
    variance = mixture.precision[part * n :]
    fill(variance, 1e-300, n)
    fill(nearest, 0.0, n)
    for i in range(axes):
        fill(along, 0.0, n)
        for j in range(i + 1):
            root = math.sqrt(factors[j, j]) * (factors[i, j] if j < i else 1.0)
            add_scaled(along, root, mixture.directions[j], n)
            spread += root * root
        add_product(variance, along, along, n)
        add_scaled(nearest, -offset[i], along, n)
        squared += offset[i] ** 2
    for line in range(n):
        pull, precision = nearest[line], 1 / variance[line]
        nearest[line], miss[line], variance[line] = pull * precision, squared - pull * pull * precision, precision
    set_scaled(along, share, mixture.directions[-1], n)
    return spread + squared


@kernel
def mixture_radius(mixture: Mixture, mean_square: float) -> float:
    """By secants on the logarithm of the mass outside, which is nearly a line in the squared radius, or else by
    bisection. Markov's inequality gives the upper end.
    """
    low, high, squared = 0.0, mean_square / (1 - COVERAGE), 3 * mean_square
    before, excess_before = 0.0, -math.log(1 - COVERAGE)
    for step in range(_MOST_STEPS):
        excess = math.log(max(1 - _mass_within(mixture, squared), 1e-12) / (1 - COVERAGE))
        low, high = (squared, high) if excess > 0 else (low, squared)
        if abs(excess) < _TOLERANCE or not high - low > _TOLERANCE * high:
            break
        secant = squared - excess * (squared - before) / (excess - excess_before)
        before, excess_before = squared, excess
        squared = secant if low < secant < high and step < _SECANTS else (low + high) / 2
    return math.sqrt(squared)


@kernel
def _mass_within(mixture: Mixture, squared: float) -> float:
    axes, masses = len(mixture.directions) - 1, mixture.mass
    for line in range(len(masses)):
        half = math.sqrt(max(squared - mixture.miss[line], 0.0) * mixture.precision[line])
        masses[line] = _signed_chi(mixture.nearest[line] + half, axes) - _signed_chi(mixture.nearest[line] - half, axes)
    return dot(masses, mixture.weight, len(masses)) / 2


@inline
def _signed_chi(length: float, axes: int) -> float:
    """The chance that a standard normal of so many axes is shorter than this, with its sign."""
    s = min(abs(length), _FARTHEST)
    factor = 1.0 if axes == 2 else polynomial(_MILLS, 4 / (4 + s)) + (math.sqrt(2 / math.pi) * s if axes == 3 else 0.0)
    return math.copysign(1 - factor * exp(-s * s / 2), length)

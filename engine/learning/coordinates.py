"""Coordinates in which a parameter's free entries can move without leaving its kind.

They are chosen so that a step of 1 is a change that matters, and so that score / curvature is the M-step.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from engine.parameter import Kind, Numbers, Parameter, Slope

Mask = NDArray[np.bool_]

_TINY = 1e-300
ON_BOUND = 1e-9
_ANY_PROBABILITY = 12**-0.5
"""The standard deviation of one that could be anything."""


@dataclass(frozen=True)
class Unknown:
    """A parameter to be learned. The other arrays have the shape of its value."""

    parameter: Parameter
    free: Mask
    lowest: Numbers
    highest: Numbers


class Reals:
    """Each entry in its unit. The other kinds refine this one."""

    def __init__(self, unknown: Unknown, free: Mask) -> None:
        self.parameter, self.free = unknown.parameter, np.asarray(free)
        self._places = np.flatnonzero(free)
        self.start = self.of(self.parameter.value)
        self.lowest = np.minimum(self._bound(unknown.lowest), self.start)
        self.highest = np.maximum(self._bound(unknown.highest), self.start)
        self.logarithmic = np.full(len(self.start), self.parameter.kind is not Kind.REAL)

    def values(self, x: Numbers) -> Numbers:
        # What has not moved comes back to the last digit.
        return self._filled(np.where(x == self.start, self._pick(self.parameter.value), self._entries(x)))

    def project(self, x: Numbers) -> Numbers:
        return np.minimum(np.maximum(x, self.lowest), self.highest)

    def blocked(self, x: Numbers, score: Numbers) -> Mask:
        return np.where(score < 0, x <= self.lowest + ON_BOUND, x >= self.highest - ON_BOUND)

    def restrict(self, x: Numbers, score: Numbers) -> Numbers:
        """The part of the score that the bounds let a step follow."""
        return np.where(self.blocked(x, score), 0.0, score)

    def pull(self, x: Numbers, slope: Slope) -> tuple[Numbers, Numbers]:
        """The score and the curvature."""
        unit = self._pick(self.parameter.unit)
        return self._pick(slope.gradient) * unit, self._pick(slope.weight) * unit**2

    def prior(self, x: Numbers) -> tuple[float, Numbers, Numbers]:
        """The log density, score and curvature of one imagined observation at the start."""
        # A variance's observation resists a fall, which is the way to collapse, more than a rise.
        gap = self.start - x
        ratio = np.exp(np.where(self.logarithmic, gap, 0.0))
        density = np.where(self.logarithmic, gap - ratio + 1, -(gap**2)).sum() / 2
        return float(density), np.where(self.logarithmic, (ratio - 1) / 2, gap), secant(ratio - 1, np.ones_like(x)) / 2

    def ties(self, x: Numbers) -> Numbers:
        """Rows to which a change of coordinates must be orthogonal."""
        return np.zeros((0, len(x)))

    def scale(self, value: Numbers) -> Numbers:
        """An entry whose standard error is larger than this is undetermined."""
        return np.maximum(abs(value), self.parameter.unit)

    def marks(self, chosen: Mask) -> Mask:
        """The entries that these coordinates stand for."""
        marked = np.zeros(self.free.shape, bool)
        marked[self.free] = chosen
        return marked

    def of(self, value: Numbers) -> Numbers:
        return self._pick(value) / self._pick(self.parameter.unit)

    def _bound(self, bound: Numbers) -> Numbers:
        return self.of(bound)

    def _entries(self, x: Numbers) -> Numbers:
        return x * self._pick(self.parameter.unit)

    def _pick(self, array: Numbers | float) -> Numbers:
        return np.asarray(array).take(self._places, mode="wrap")

    def _filled(self, entries: Numbers) -> Numbers:
        value = self.parameter.value.copy()
        value[self.free] = entries
        return value


class Logarithms(Reals):
    def pull(self, x: Numbers, slope: Slope) -> tuple[Numbers, Numbers]:
        score = self._pick(slope.gradient) * self._entries(x) / self.parameter.kind.power
        return score, secant(score, self._pick(slope.weight))

    def scale(self, value: Numbers) -> Numbers:
        return value / self.parameter.kind.power

    def of(self, value: Numbers) -> Numbers:
        return np.asarray(self.parameter.kind.power * np.log(np.maximum(self._pick(value), _TINY)))

    def _entries(self, x: Numbers) -> Numbers:
        return np.exp(x / self.parameter.kind.power)


class Odds(Reals):
    """Their logarithms."""

    def scale(self, value: Numbers) -> Numbers:
        return np.full(value.shape, _ANY_PROBABILITY)

    def of(self, value: Numbers) -> Numbers:
        return np.asarray(np.log(self._pick(value) / (1 - self._pick(value))))

    def _entries(self, x: Numbers) -> Numbers:
        return np.asarray(1 / (1 + np.exp(-x)))


class Simplex(Logarithms):
    """Logarithms of probabilities. In each row the free ones share what the others leave."""

    def __init__(self, unknown: Unknown, free: Mask) -> None:
        super().__init__(unknown, free & (free.sum(axis=-1, keepdims=True) > 1))
        self._rows = np.nonzero(np.atleast_2d(self.free))[0]
        self._mass = self._row_sums(np.exp(self.start))

    def project(self, x: Numbers) -> Numbers:
        """Scale each row until, clipped, it has its mass. Of expected counts, that is the bounded M-step."""
        x = np.log(np.maximum(self._entries(x), _TINY))
        for row in set(self._rows[(x < self.lowest - ON_BOUND) | (x > self.highest + ON_BOUND)].tolist()):
            chosen = self._rows == row
            p, low, high = np.exp(x[chosen]), np.exp(self.lowest[chosen]), np.exp(self.highest[chosen])
            corners = np.sort(np.append(low / p, high / p))
            factor = np.interp(self._mass[chosen][0], np.clip(corners[:, None] * p, low, high).sum(axis=1), corners)
            x[chosen] = np.log(np.clip(factor * p, low, high))
        return x

    def restrict(self, x: Numbers, score: Numbers) -> Numbers:
        p = np.exp(x)
        # What a blocked entry cannot give or take is not there for the rest of its row.
        for _ in range(2):
            if (open_ := ~self.blocked(x, score)).all():
                return score
            score = score - p * self._row_sums(score * open_) / np.maximum(self._row_sums(p * open_), _TINY)
        return super().restrict(x, score)

    def pull(self, x: Numbers, slope: Slope) -> tuple[Numbers, Numbers]:
        p = self._entries(x)
        counts = self._pick(slope.gradient) * p
        expected = self._row_sums(counts) * p / self._mass
        return counts - expected, secant(counts - expected, expected)

    def prior(self, x: Numbers) -> tuple[float, Numbers, Numbers]:
        before, p = np.exp(self.start), self._entries(x)
        return float(before @ (np.log(p) - self.start)), before - p, secant(before - p, p)

    def scale(self, value: Numbers) -> Numbers:
        return np.full(value.shape, _ANY_PROBABILITY)

    def ties(self, x: Numbers) -> Numbers:
        return np.asarray((self._rows == np.unique(self._rows)[:, None]) * np.exp(x))

    def values(self, x: Numbers) -> Numbers:
        return self._filled(self._entries(x))

    def _entries(self, x: Numbers) -> Numbers:
        weights = np.exp(x)
        return self._mass * weights / self._row_sums(weights)

    def _row_sums(self, entries: Numbers) -> Numbers:
        return np.asarray(np.bincount(self._rows, entries)[self._rows])


class Covariances(Reals):
    """Of L D Lᵀ: the logarithms of D, which the bounds hold, and L scaled to the start's standard deviations."""

    def __init__(self, unknown: Unknown, free: Mask) -> None:
        value = unknown.parameter.value
        self._eye = np.eye(value.shape[-1], dtype=bool)
        self._factors = _factor(value)
        spread = np.sqrt(np.maximum(_diagonal(value), _TINY))
        self._unit = spread[..., :, None] / spread[..., None, :]
        noisy = _diagonal(self._factors) > 0
        lower = np.tril(free & free.swapaxes(-1, -2)) & noisy[..., None, :] & (_diagonal(value) > 0)[..., :, None]
        self._on_diagonal = np.broadcast_to(self._eye, value.shape)[lower]
        super().__init__(unknown, lower)
        self.logarithmic = self._on_diagonal
        self.lowest[~self._on_diagonal], self.highest[~self._on_diagonal] = -np.inf, np.inf

    def values(self, x: Numbers) -> Numbers:
        L, D = self._unpack(x)
        product = (L * D[..., None, :]) @ L.swapaxes(-1, -2)
        return np.asarray((product + product.swapaxes(-1, -2)) / 2)

    def pull(self, x: Numbers, slope: Slope) -> tuple[Numbers, Numbers]:
        (L, D), shape = self._unpack(x), self.free.shape
        GL, weight = slope.gradient.reshape(shape) @ L, slope.weight.reshape(shape[:-1])[..., None]
        score = (np.where(self._eye, L.swapaxes(-1, -2) @ GL, 2 * GL * self._unit) * D[..., None, :])[self.free]
        precision = _diagonal(np.asarray(np.linalg.inv(self.values(x)), float))[..., None]
        curvature = np.where(self._eye, weight, 2 * weight * precision * D[..., None, :] * self._unit**2)[self.free]
        return score, np.where(self._on_diagonal, secant(score, curvature), curvature)

    def scale(self, value: Numbers) -> Numbers:
        return np.sqrt(_diagonal(value)[..., :, None] * _diagonal(value)[..., None, :])

    def marks(self, chosen: Mask) -> Mask:
        marked = super().marks(chosen)
        return marked | marked.swapaxes(-1, -2)

    def of(self, value: Numbers) -> Numbers:
        return self._bound(_factor(value))

    def _bound(self, bound: Numbers) -> Numbers:
        return np.where(self._eye, np.log(np.maximum(bound, _TINY)), bound / self._unit)[self.free]

    def _unpack(self, x: Numbers) -> tuple[Numbers, Numbers]:
        factors = self._factors.copy()
        factors[self.free] = np.where(self._on_diagonal, np.exp(x * self._on_diagonal), x * self._unit[self.free])
        return np.where(self._eye, 1.0, factors), _diagonal(factors)


def coordinates_of(unknown: Unknown) -> Reals:
    kind, value = unknown.parameter.kind, unknown.parameter.value
    free = unknown.free & (unknown.lowest < unknown.highest)
    if whole := {Kind.REAL: Reals, Kind.COVARIANCE: Covariances, Kind.CHANCE: Odds}.get(kind):
        return whole(unknown, free)
    return (Simplex if kind is Kind.PROBABILITIES else Logarithms)(unknown, free & (value > 0))


def secant(score: Numbers, expected: Numbers) -> Numbers:
    """The curvature that makes score / curvature the logarithm of (expected + score) / expected."""
    step = np.log1p(np.maximum(score / np.maximum(expected, 1e-200), 1e-9 - 1))
    return np.asarray(np.divide(score, step, out=np.array(expected, float), where=abs(step) > 1e-8))


def _diagonal(matrices: Numbers) -> Numbers:
    return np.diagonal(matrices, axis1=-2, axis2=-1)


def _factor(matrices: Numbers) -> Numbers:
    """D on the diagonal and L below it, for matrices that may be singular."""
    factors = matrices.copy()
    for j in range(matrices.shape[-1]):
        pivot, below = factors[..., j, j : j + 1], factors[..., j + 1 :, j]
        pivot *= pivot > 1e-12 * matrices[..., j, j : j + 1]
        ratios = np.divide(below, pivot, out=np.zeros_like(below), where=pivot > 0)
        factors[..., j + 1 :, j + 1 :] -= ratios[..., :, None] * below[..., None, :]
        below[...] = ratios
    return np.tril(factors)

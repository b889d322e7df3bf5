"""The catalogue of emissions: how the states of an HMM show themselves."""

import math

import numpy as np

from engine.elementary import LOG_TWO_PI, log
from engine.jit import entry
from engine.lanes import fill
from engine.models.declarations import EmissionModel, Value
from engine.structs import Cube, Matrix, Vector
from engine.triangular import detach_unobserved, factor, solve_lower


@entry
def _independent_gaussians(values: Matrix, at: Matrix, p: Matrix, scratch: Cube, out: Matrix, n: int) -> None:
    size = len(values)
    for state in range(len(p)):
        for i in range(size):
            value, total, mean, variance = values[i], out[state], p[state, i], p[state, size + i * size + i]
            peak, curvature = -(LOG_TWO_PI + log(variance)) / 2, 1 / (2 * variance)
            for lane in range(n):
                density = peak - curvature * (value[lane] - mean) ** 2
                total[lane] += 0.0 if np.isnan(density) else density


@entry
def _correlated_gaussians(values: Matrix, at: Matrix, p: Matrix, scratch: Cube, out: Matrix, n: int) -> None:
    size = len(values)
    residuals = scratch[size, :size]
    for state in range(len(p)):
        for i in range(size):
            residual, value, mean = residuals[i], values[i], p[state, i]
            for lane in range(n):
                residual[lane] = value[lane] - mean
            for j in range(i + 1):
                fill(scratch[i, j], p[state, size + i * size + j], n)
        detach_unobserved(scratch, values, n)
        factor(scratch, size, n)
        solve_lower(scratch, residuals, n)
        for i in range(size):
            residual, variance, total = residuals[i], scratch[i, i], out[state]
            for lane in range(n):
                density = -(LOG_TWO_PI + log(variance[lane]) + residual[lane] ** 2 / variance[lane]) / 2
                total[lane] += 0.0 if np.isnan(residual[lane]) else density


def gaussian(names: tuple[str, ...], means: Matrix, covariances: Cube) -> EmissionModel:
    return EmissionModel(
        tuple(map(Value, names)),
        _correlated_gaussians if np.tril(covariances, -1).any() else _independent_gaussians,
        np.hstack([means, covariances.reshape(len(means), -1)]),
        moments=(means, np.diagonal(covariances, axis1=1, axis2=2)),
        draw=lambda state, rng: rng.multivariate_normal(means[state], covariances[state]),
    )


@entry
def _poisson(values: Matrix, at: Matrix, p: Matrix, scratch: Cube, out: Matrix, n: int) -> None:
    """A row of `p` is the rates, then their logarithms."""
    size = len(values)
    for i in range(size):
        for lane in range(n):
            count = values[i, lane]
            if not np.isnan(count):
                ways = math.lgamma(count + 1)
                for state in range(len(p)):
                    out[state, lane] += (count * p[state, size + i] if count else 0.0) - p[state, i] - ways


def poisson(names: tuple[str, ...], rates: Matrix) -> EmissionModel:
    return EmissionModel(
        tuple(Value(name, lowest=0, whole=True) for name in names),
        _poisson,
        np.hstack([rates, _logarithm(rates)]),
        moments=(rates, rates),
        draw=lambda state, rng: np.asarray(rng.poisson(rates[state]), float),
    )


@entry
def _categorical(values: Matrix, at: Matrix, p: Matrix, scratch: Cube, out: Matrix, n: int) -> None:
    for lane in range(n):
        if not np.isnan(values[0, lane]):
            for state in range(len(p)):
                out[state, lane] += p[state, int(values[0, lane])]


def categorical(name: str, symbols: tuple[str, ...], probabilities: Matrix) -> EmissionModel:
    def draw(state: int, rng: np.random.Generator) -> Vector:
        return np.asarray(rng.choice(len(symbols), 1, p=probabilities[state]), float)

    value = Value(name, lowest=0, highest=len(symbols) - 1, whole=True, symbols=symbols)
    return EmissionModel((value,), _categorical, _logarithm(probabilities), draw=draw)


def _logarithm(numbers: Matrix) -> Matrix:
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(numbers))

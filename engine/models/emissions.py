"""The catalogue of emissions: how the states of an HMM show themselves."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import scipy

from engine.jit import entry, kernel, reduction, unlocked
from engine.models.declarations import EmissionModel, Value
from engine.models.signatures import Emit
from engine.numerics.elementary import LOG_TWO_PI, log
from engine.numerics.lanes import fill
from engine.numerics.triangular import detach_unobserved, factor, solve_lower
from engine.parameter import Slope
from engine.readings import by_pattern
from engine.structs import Cube, Matrix, Vector


@entry
def _independent_gaussians(
    values: Matrix, stated: Matrix, at: Matrix, p: Matrix, scratch: Cube, out: Matrix, n: int
) -> None:
    size, own = len(values), 0
    for i in range(size):
        for lane in range(n):
            own += stated[i, lane] > 0
    if own:
        _any_gaussians(values, stated, p, scratch, out, n)
        return
    for state in range(len(p)):
        for i in range(size):
            value, total, mean, variance = values[i], out[state], p[state, i], p[state, size + i * size + i]
            peak, curvature = -(LOG_TWO_PI + log(variance)) / 2, 1 / (2 * variance)
            for lane in range(n):
                density = peak - curvature * (value[lane] - mean) ** 2
                total[lane] += 0.0 if np.isnan(density) else density


@entry
def _correlated_gaussians(
    values: Matrix, stated: Matrix, at: Matrix, p: Matrix, scratch: Cube, out: Matrix, n: int
) -> None:
    _any_gaussians(values, stated, p, scratch, out, n)


@kernel
def _any_gaussians(values: Matrix, stated: Matrix, p: Matrix, scratch: Cube, out: Matrix, n: int) -> None:
    """A value with a stated std has that in every state, and is independent of the others."""
    size = len(values)
    residuals = scratch[size, :size]
    for state in range(len(p)):
        for i in range(size):
            residual, value, mean = residuals[i], values[i], p[state, i]
            for lane in range(n):
                residual[lane] = value[lane] - mean
            for j in range(i + 1):
                fill(scratch[i, j], p[state, size + i * size + j], n)
        for i in range(size):
            for lane in range(n):
                if stated[i, lane] > 0:
                    for j in range(size):
                        scratch[max(i, j), min(i, j), lane] = stated[i, lane] ** 2 if i == j else 0.0
        detach_unobserved(scratch, values, n)
        factor(scratch, size, n)
        solve_lower(scratch, residuals, n)
        for i in range(size):
            residual, variance, total = residuals[i], scratch[i, i], out[state]
            for lane in range(n):
                density = -(LOG_TWO_PI + log(variance[lane]) + residual[lane] ** 2 / variance[lane]) / 2
                total[lane] += 0.0 if np.isnan(residual[lane]) else density


def _seen(value: Vector, probs: Matrix) -> tuple[Vector, Matrix]:
    missing = np.isnan(value)
    return (value[~missing], probs[:, ~missing]) if missing.any() else (value, probs)


@unlocked
def _sum_residuals(value: Vector, probs: Matrix, means: Vector, sums: Matrix) -> None:
    for state in range(len(means)):
        sums[0, state], sums[1, state], sums[2, state] = _weighted_powers(value, probs[state], means[state])


@reduction
def _weighted_powers(value: Vector, weights: Vector, mean: float) -> tuple[float, float, float]:
    count = first = second = 0.0
    for row in range(len(value)):
        residual = value[row] - mean
        count += weights[row]
        first += weights[row] * residual
        second += weights[row] * residual * residual
    return count, first, second


def _independent_slopes(means: Matrix, covariances: Cube, values: Matrix, probs: Matrix) -> dict[str, Slope]:
    variances = np.diagonal(covariances, axis1=1, axis2=2)
    counts, firsts, squares = np.zeros((3, *means.shape))
    for i, value in enumerate(values):
        value, weights = _seen(value, probs)
        _sum_residuals(value, np.ascontiguousarray(weights), means[:, i].copy(), sums := np.zeros((3, len(means))))
        counts[:, i], firsts[:, i], squares[:, i] = sums
    return {
        "mean": Slope(firsts / variances, counts / variances),
        "std": Slope((squares / variances - counts) / np.sqrt(variances), counts / 2),
    }


def _correlated_slopes(means: Matrix, covariances: Cube, values: Matrix, probs: Matrix) -> dict[str, Slope]:
    """Steps that lack the same values share a marginal Gaussian."""
    (pull, stiffness, counts), gradient = np.zeros((3, *means.shape)), np.zeros_like(covariances)
    for seen, steps in by_pattern(values):
        square, given = np.ix_(seen, seen), values[np.ix_(seen, steps)]
        for state, weights in enumerate(probs[:, steps]):
            precision, count = np.linalg.inv(covariances[state][square]), weights.sum()
            scaled = precision @ (given - means[state, seen, None])
            pull[state, seen] += scaled @ weights
            stiffness[state, seen] += count * np.diag(precision)
            gradient[state][square] += ((scaled * weights) @ scaled.T - count * precision) / 2
            counts[state, seen] += count
    return {"mean": Slope(pull, stiffness), "covariance": Slope(gradient, counts / 2)}


def _stated_slope(means: Matrix, values: Matrix, stated: Matrix, probs: Matrix) -> Slope:
    """Of the means: values with a std of their own tell nothing of the states' spread."""
    own = (stated > 0) & ~np.isnan(values)
    precisions = np.where(own, stated, np.inf) ** -2.0
    stiffness = probs @ precisions.T
    return Slope(probs @ np.where(own, precisions * values, 0.0).T - means * stiffness, stiffness)


def gaussian(
    names: tuple[str, ...],
    mean: Matrix,
    std: Matrix | None = None,
    covariance: Cube | None = None,
    bias: Vector | float = 0.0,
) -> EmissionModel:
    means = mean.reshape(-1, len(names)) + bias
    covariances = covariance if std is None else std.reshape(*means.shape, 1) ** 2 * np.eye(len(names))
    assert covariances is not None
    variances = np.diagonal(covariances, axis1=1, axis2=2)

    def slopes(values: Matrix, stated: Matrix, at: Matrix, probs: Matrix) -> dict[str, Slope]:
        any_own = (own := stated > 0).any()
        usual = np.where(own, np.nan, values) if any_own else values
        found = (_correlated_slopes if std is None else _independent_slopes)(means, covariances, usual, probs)
        if any_own:
            found["mean"] = Slope(*np.add(found["mean"], _stated_slope(means, values, stated, probs)))
        return found | {"bias": Slope(*(each.sum(axis=0) for each in found["mean"]))}

    def cdf(values: Matrix, stated: Matrix) -> Cube:
        stds = np.where(stated > 0, stated, np.sqrt(variances)[..., None])
        return np.asarray(scipy.special.ndtr((values - means[..., None]) / stds))

    return EmissionModel(
        tuple(map(Value, names)),
        _correlated_gaussians if std is None and len(names) > 1 else _independent_gaussians,
        np.hstack([means, covariances.reshape(len(means), -1)]),
        slopes,
        partial(gaussian, names, mean=mean, std=std, covariance=covariance, bias=bias),
        moments=(means, variances),
        draw=lambda state, rng: rng.multivariate_normal(means[state], covariances[state]),
        cdf=cdf,
        takes_stated=True,
    )


@entry
def _poisson(values: Matrix, stated: Matrix, at: Matrix, p: Matrix, scratch: Cube, out: Matrix, n: int) -> None:
    """A row of `p` is the rates, then their logarithms."""
    size = len(values)
    for i in range(size):
        for lane in range(n):
            count = values[i, lane]
            if not np.isnan(count):
                ways = math.lgamma(count + 1)
                for state in range(len(p)):
                    out[state, lane] += (count * p[state, size + i] if count else 0.0) - p[state, i] - ways


def poisson(names: tuple[str, ...], rate: Matrix) -> EmissionModel:
    rates = rate.reshape(-1, len(names))

    def slopes(values: Matrix, stated: Matrix, at: Matrix, probs: Matrix) -> dict[str, Slope]:
        seen = [_seen(value, probs) for value in values]
        events = np.transpose([weights @ value for value, weights in seen])
        steps = np.transpose([weights.sum(axis=1) for _, weights in seen])
        return {"rate": Slope(events / rates - steps, steps * rates)}

    return EmissionModel(
        tuple(Value(name, lowest=0, whole=True) for name in names),
        _poisson,
        np.hstack([rates, _logarithm(rates)]),
        slopes,
        partial(poisson, names, rate=rate),
        moments=(rates, rates),
        draw=lambda state, rng: np.asarray(rng.poisson(rates[state]), float),
        cdf=lambda values, _: scipy.special.pdtr(values.clip(0), rates[..., None]) * (values >= 0),
    )


@entry
def _categorical(values: Matrix, stated: Matrix, at: Matrix, p: Matrix, scratch: Cube, out: Matrix, n: int) -> None:
    for lane in range(n):
        if not np.isnan(values[0, lane]):
            for state in range(len(p)):
                out[state, lane] += p[state, int(values[0, lane])]


def categorical(name: str, symbols: tuple[str, ...], probabilities: Matrix) -> EmissionModel:
    def draw(state: int, rng: np.random.Generator) -> Vector:
        return np.asarray(rng.choice(len(symbols), 1, p=probabilities[state]), float)

    def slopes(values: Matrix, stated: Matrix, at: Matrix, probs: Matrix) -> dict[str, Slope]:
        value, weights = _seen(values[0], probs)
        counts = np.array([np.bincount(value.astype(np.int64), own, len(symbols)) for own in weights], float)
        return {"probabilities": Slope(counts / probabilities, counts)}

    def cdf(values: Matrix, stated: Matrix) -> Cube:
        return np.asarray(probabilities @ (np.arange(len(symbols))[:, None] <= values))[:, None]

    value = Value(name, lowest=0, highest=len(symbols) - 1, whole=True, symbols=symbols)
    revised = partial(categorical, name, symbols, probabilities=probabilities)
    return EmissionModel((value,), _categorical, _logarithm(probabilities), slopes, revised, draw=draw, cdf=cdf)


def by_density(
    names: tuple[str, ...], emit: Emit, p: Matrix, parameters: Sequence[str], /, **changes: Vector
) -> EmissionModel:
    """An emission known only by its density, whose `parameters` lead each row of `p`."""
    if changes:
        p = p.copy()
        for name, value in changes.items():
            p[:, parameters.index(name)] = value
    slopes = partial(_differenced_slopes, emit, p, parameters)
    return EmissionModel(tuple(map(Value, names)), emit, p, slopes, partial(by_density, names, emit, p, parameters))


def _differenced_slopes(
    emit: Emit, p: Matrix, names: Sequence[str], values: Matrix, stated: Matrix, at: Matrix, probs: Matrix
) -> dict[str, Slope]:
    def densities(column: int, step: Vector) -> Matrix:
        nudged, out = p.copy(), np.zeros(probs.shape)
        nudged[:, column] += step
        emit(np.ascontiguousarray(values), stated, at, nudged, np.zeros((1, 1, len(out[0]))), out, len(out[0]))
        return out

    slopes = {}
    for column, name in enumerate(names):
        step = 1e-5 * np.maximum(abs(p[:, column]), 1e-3 * (abs(p[:, column]).max() or 1.0))
        scores = (densities(column, step) - densities(column, -step)) / (2 * step[:, None])
        scores = np.nan_to_num(scores, posinf=0, neginf=0)
        slopes[name] = Slope((probs * scores).sum(axis=1), (probs * scores**2).sum(axis=1))
    return slopes


def _logarithm(numbers: Matrix) -> Matrix:
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(numbers))

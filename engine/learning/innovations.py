"""How far each value fell from its forecast, as a normal score. Under a true model these are white and standard."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from engine.block import NO_SOURCE
from engine.filters.kalman.conditioning import PRECISION, RESIDUAL
from engine.filters.kalman.gaussian import Gaussian
from engine.filters.kalman.moments import DIFFUSE
from engine.filters.particles.filter import Particles
from engine.model import Model
from engine.models.declarations import EmissionModel
from engine.numerics.lanes import LANES
from engine.readings import TIME, Outcome, stated_of, values_of
from engine.structs import Matrix
from engine.summary import MEAN, ORIGIN, Layout

FARTHEST = 8.0


def scores_of_states(model: Model, readings: Matrix, forecasts: Matrix, factors: Matrix, chances: Matrix) -> Matrix:
    """(value, row), NaN where there is none. Any filter's forecast is taken as a Gaussian, and put through the
    sensors by an unscented filter, whose innovations these are. `factors` (mode, value) multiply the sensors'
    variances, with `chances` (row, mode).
    """
    size, probe = model.size, Gaussian.create(replace(model, dof=0 * model.dof), unscented=True, exact_start=False)
    tails = Gaussian.create(model).evidence.tails
    rows, lower = (
        np.flatnonzero(~np.isnan(forecasts[:, MEAN])),
        np.ravel_multi_index(np.tril_indices(size), (size, size)),
    )
    scores, block = np.full((len(model.period), len(forecasts)), np.nan), probe.block
    for chosen in np.array_split(rows, len(rows) // LANES + 1):
        n, states = len(chosen), np.tile(probe.start, (len(chosen), 1))
        states[:, :size] = forecasts[chosen, MEAN : MEAN + size]
        states[:, size : probe.assumed] = forecasts[chosen][:, Layout.create(size).cov + lower]
        states[:, probe.origin :] = forecasts[chosen, ORIGIN : ORIGIN + probe.state_size - probe.origin]
        block.source[:n] = block.destination[:n] = np.arange(n)
        block.reading[:, :n], block.dt[:] = readings[:, chosen], 0.0
        Gaussian.step(probe, states, n)
        for index, (record, (scales, weights)) in enumerate(zip(probe.evidence.records[..., :n], tails, strict=True)):
            seen = record[PRECISION] > 2e3 / DIFFUSE
            scaled = np.outer(factors[:, index], scales)[..., None] - 1
            spread = 1 / record[PRECISION, seen] + scaled * block.variance[index, :n][seen]
            by_mode = (
                weights @ special.ndtr(-abs(record[RESIDUAL, seen]) / np.sqrt(spread.clip(1e-300))) / weights.sum()
            )
            beyond = (chances[chosen[seen]].T * by_mode).sum(axis=0)
            scores[index, chosen[seen]] = np.copysign(special.ndtri(beyond), record[RESIDUAL, seen])
    return scores.clip(-FARTHEST, FARTHEST)


def scores_of_clouds(particles: Particles, series: Sequence[Matrix]) -> Matrix:
    """From the cloud's own gate, for sensors with lasting errors, which no forecast of the state tells of."""
    model, block, states, scores = particles.model, particles.block, np.zeros((1, particles.state_size)), []
    block.destination[0] = 0
    for readings in series:
        block.source[0], block.gate[0], before = NO_SOURCE, np.inf, readings[TIME, 0]
        for reading in readings.T:
            block.reading[:, 0], block.dt[0], particles.importance.means[:] = reading, reading[TIME] - before, np.nan
            Particles.step(particles, states, 1)
            scores.append(particles.importance.means[:, 0].copy())
            if block.outcome[0] == Outcome.APPLIED:
                block.source[0], block.gate[0], before = 0, np.finfo(float).max, reading[TIME]
    residuals, skew = np.transpose(scores), model.skew[:, None]
    scale = 1 + skew * np.sign(residuals)
    beyond = scale * special.stdtr(np.where(model.dof, model.dof, np.inf)[:, None], -abs(residuals) / scale)
    return np.asarray(-np.sign(residuals) * special.ndtri(beyond)).clip(-FARTHEST, FARTHEST)


def scores_of_emissions(emissions: Sequence[EmissionModel], readings: Matrix, probs: Matrix) -> Matrix:
    """`probs` is each (row, state) forecast. A whole number's score is drawn from the range that it stands for."""
    values, stated = values_of(readings), stated_of(readings)
    rng, scores, first = np.random.default_rng(0), np.full(values.shape, np.nan), 0
    for emission in emissions:
        own = slice(first, first := first + len(emission.values))
        if emission.cdf:
            chances = emission.cdf(values[own], stated[own])
            if emission.values[0].whole:
                chances = chances - rng.random(values[own].shape) * (
                    chances - emission.cdf(values[own] - 1, stated[own])
                )
            scores[own] = special.ndtri(np.einsum("svr,rs->vr", chances, probs).clip(0, 1))
    return np.where(np.isnan(values), np.nan, scores.clip(-FARTHEST, FARTHEST))

"""Other places to start an HMM's fit from, and giving the states that it ends with their names back."""

from collections.abc import Mapping

import numpy as np

from engine.learning.coordinates import Unknown, coordinates_of
from engine.learning.pool import Pool
from engine.parameter import Kind, Numbers, Values
from engine.readings import values_of
from engine.structs import Integers
from tracker.config.named import NamedModel

_SQUARE = "chain.transition", "chain.rates"


def draw_start(
    named: NamedModel, unknowns: Mapping[str, Unknown], pool: Pool, rng: np.random.Generator
) -> dict[str, Numbers]:
    """Each state begins at one of the readings, with a share of their spread, and lasts for some steps of theirs."""
    assert named.chain
    values, step = values_of(pool.readings), max(pool.usual_step, named.chain.tick)
    count, owners, drawn = len(named.labels), np.array(named.owners), {}
    rows = rng.integers(values.shape[1], size=count)
    for key, unknown in unknowns.items():
        table, _, name = key.rpartition(".")
        kind, value = unknown.parameter.kind, unknown.parameter.value
        own = values[owners == table.removeprefix("sensors.")]
        if key in _SQUARE:
            leaving = rng.dirichlet(np.full(count, 3.0), count) / (step * np.exp(rng.uniform(0.5, 4)))
            guess = leaving if kind is Kind.RATE else np.eye(count) + leaving * named.chain.tick
        elif kind is Kind.PROBABILITIES:
            guess = value + rng.dirichlet(np.ones(value.shape[-1]), value.shape[:-1])
        elif name == "bias":
            guess = value + rng.normal(0, unknown.parameter.unit)
        elif not own.size or np.isnan(own).all(axis=1).any():
            guess = value * np.exp(rng.normal(0, 0.7, value.shape))
        elif kind.is_noise:
            spread = np.array([np.nanstd(each) or 1.0 for each in own]) / count**0.5
            guess = np.broadcast_to(spread if name == "std" else np.diag(spread**2), value.shape)
        else:
            chosen = np.where(np.isnan(own[:, rows]), np.nanmean(own, axis=1)[:, None], own[:, rows]).T
            guess = abs(chosen + rng.random(chosen.shape)) if kind is Kind.RATE else chosen
        drawn[key] = _nearest_allowed(unknown, np.reshape(guess, value.shape))
    return _relabelled(drawn, _matching(named, drawn)) if _interchangeable(unknowns) else drawn


def with_configured_labels(named: NamedModel, unknowns: Mapping[str, Unknown], fitted: Values) -> dict[str, Numbers]:
    """Each name goes to the fitted state whose emissions are most like its configured ones."""
    return _relabelled(fitted, _matching(named, fitted)) if _interchangeable(unknowns) else dict(fitted)


def _nearest_allowed(unknown: Unknown, guess: Numbers) -> Numbers:
    coordinates = coordinates_of(unknown)
    return coordinates.values(coordinates.project(coordinates.of(guess)))


def _interchangeable(unknowns: Mapping[str, Unknown]) -> bool:
    """Whether nothing is fixed or structurally zero, so that any state may play any part."""
    return all(
        each.free.all()
        and not key.endswith(".bias")
        and (
            each.parameter.kind in (Kind.REAL, Kind.COVARIANCE)
            or (each.parameter.value + (np.eye(len(each.free)) if key == "chain.rates" else 0)).all()
        )
        for key, each in unknowns.items()
    )


def _matching(named: NamedModel, values: Values) -> Integers:
    from scipy.optimize import linear_sum_assignment

    count = len(named.labels)
    cost = np.zeros((count, count))
    for key, value in values.items():
        parameter = named.parameters[key]
        if key.startswith("sensors.") and not named.config.learning.bounds:
            before, after = parameter.value.reshape(count, 1, -1), value.reshape(count, -1)
            differ = np.ptp(before[:, 0], axis=0) > 0
            gaps = (before - after)[..., differ] ** 2 / (after.var(axis=0) + before[:, 0].var(axis=0))[differ]
            cost += gaps.sum(axis=-1) * (0.01 if parameter.kind.is_noise else 1.0)
    return np.asarray(linear_sum_assignment(cost - 1e-12 * np.eye(count))[1])


def _relabelled(values: Values, order: Integers) -> dict[str, Numbers]:
    return {key: value[order][:, order] if key in _SQUARE else value[order] for key, value in values.items()}

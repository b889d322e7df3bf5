"""Parameters of a sensor that only add to its readings, and so do what its devices' biases do."""

from collections.abc import Mapping

import numpy as np

from engine.learning.coordinates import Unknown
from engine.learning.pool import Pool
from engine.learning.space import Gauge
from engine.parameter import Kind
from engine.readings import AT, VALUES
from engine.structs import Matrix
from tracker.config.build import revise
from tracker.config.named import NamedModel
from tracker.learning.unknowns import of_section

_DISTANCES = np.geomspace(0.1, 1e4, 32)
"""From a sensor, at which its function is tried."""
_NUDGE, _ALIKE = 1e-3, 1e-5


def find_offset_gauges(named: NamedModel, unknowns: Mapping[str, Unknown], pool: Pool, keys: list[str]) -> list[Gauge]:
    """Where a free parameter is such an offset, it takes what the biases among `keys` have in common."""
    gauges: list[Gauge] = []
    for number, section in enumerate(named.config.sensors):
        bias = f"sensors.{section}.bias"
        biases = [key for key in keys if of_section(key) == bias]
        if not any(key in unknowns for key in biases):
            continue
        shifted = {
            value
            for key, each in unknowns.items()
            if key.startswith(f"sensors.{section}.") and of_section(key) != bias
            if each.parameter.kind is Kind.REAL and not each.free.ndim and each.free
            for value in _shifted_value(named, number, key, pool)
        }
        gauges += [[(key, value) for key in biases] for value in sorted(shifted)]
    return gauges


def _shifted_value(named: NamedModel, number: int, key: str, pool: Pool) -> list[int]:
    """Which of the sensor's values the parameter moves alike wherever the target is, if it moves no other."""
    parameter = named.parameters[key]
    lower, upper = (
        _tried(revise(named, {key: parameter.value + nudge * parameter.unit}), number, pool) for nudge in (0, _NUDGE)
    )
    changes = (upper - lower)[:, np.isfinite(upper - lower).all(axis=0)]
    moved = np.flatnonzero(changes.any(axis=1)).tolist()
    return moved if len(moved) == 1 < changes.shape[1] and np.ptp(changes[moved]) < _ALIKE * abs(changes).max() else []


def _tried(named: NamedModel, number: int, pool: Pool) -> Matrix:
    """(value, trial): noiseless readings of states all round the places that the sensor has in the pool."""
    model, count, rng = named.model, len(_DISTANCES), np.random.default_rng(0)
    sensor, given = model.sensors[number], pool.readings[AT:VALUES].take(rng.integers(pool.rows, size=count), axis=1)
    at = np.where(np.isnan(given), sensor.at[:, None], given)
    states, values = rng.normal(size=(model.size, count)) * _DISTANCES, np.zeros((sensor.stop - sensor.first, count))
    states[: model.axes] += at[: model.axes]
    sensor.observe(states, at, sensor.p, values, count)
    return values

"""What a fit leaves out: outliers, stuck sensors, parked targets, and a burn-in."""

import numpy as np

from engine.learning.cleaning import find_outliers, forgetting, forgetting_time
from engine.learning.pool import Pool
from engine.learning.stillness import moving, stuck
from engine.models.motions import MOTIONS
from engine.parameter import Kind
from engine.readings import values_of
from engine.structs import Flags, Vector
from tracker.config.named import NamedModel
from tracker.learning.likelihoods import Likelihood

_WILD, _WILD_FOR_A_CHAIN = 100.0, 1e4
"""A state that is configured badly gives whole runs of readings that are far out."""
_PER_METRE = {"lat": 9e-6, "lon": 9e-6, "course": np.inf}


def outliers(likelihood: Likelihood, configured: NamedModel, pool: Pool) -> Flags:
    """What the config would not call an outlier is none, however quiet the targets have been."""
    named = likelihood.named
    generous = {
        key: np.maximum(parameter.value, configured.parameters[key].value)
        for key, parameter in named.parameters.items()
        if parameter.kind in (Kind.DENSITY, Kind.STD) and key in configured.parameters
    }
    return find_outliers(likelihood.filter(generous), pool, _WILD if named.models else _WILD_FOR_A_CHAIN)


def without_stuck_sensors(named: NamedModel, pool: Pool) -> Pool:
    """A section is stuck where all the values that it gives are."""
    values, owners = values_of(pool.readings), np.array(named.owners)
    frozen = np.array(
        [stuck(pool, index, std) if std else np.zeros(pool.rows, bool) for index, std in enumerate(_stds(named))]
    )
    if not frozen.any():
        return pool
    readings = pool.readings.copy()
    for section in named.config.sensors:
        own = owners == section
        values_of(readings)[np.ix_(own, (frozen | np.isnan(values))[own].all(axis=0))] = np.nan
    return Pool(readings, pool.bounds, pool.origins).keeping(np.asarray(~np.isnan(values_of(readings)).all(axis=0)))


def parked(named: NamedModel, pool: Pool) -> Flags:
    """For each series. Only the catalogue's motions are known to be of things that park."""
    if not (named.config.motion and named.config.motion.model in MOTIONS):
        return np.zeros(len(pool.lengths), bool)
    told, moves = moving(pool, named.model.period, np.arange(len(pool.lengths)))
    return told & ~moves


def find_burn_in(likelihood: Likelihood, pool: Pool) -> int:
    """The forgetting time, but no more than a quarter of a typical series."""
    if likelihood.needs_no_burn_in:
        return 0
    most = int(np.median(pool.each_row(pool.lengths))) // 4
    if not likelihood.starts_anywhere:
        pool = pool.keeping(pool.each_row(np.isnan(pool.origins[:, 0])))
    differences = forgetting(likelihood.filter(), pool, most) if pool.rows else np.ones(most // 2)
    return min(forgetting_time(differences, sampled=likelihood.sampled), most)


def _stds(named: NamedModel) -> Vector:
    """Of each value, in its own unit; 0 for one that may well repeat, such as a count."""
    if named.models:
        converted = [sensor.converted for sensor in named.sensors for _ in sensor.values]
        scales = [
            _PER_METRE.get(value.name, 1.0) if each else 1.0
            for value, each in zip(named.values, converted, strict=True)
        ]
        return np.asarray(np.sqrt(named.model.noise[named.model.noise_of_value]) * scales)
    return np.concatenate(
        [
            np.sqrt(each.moments[1].min(axis=0))
            if each.moments and not each.values[0].whole
            else np.zeros(len(each.values))
            for each in named.emissions
        ]
    )

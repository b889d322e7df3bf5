"""Writing a cloud as a state, and carrying states to another frame or another number of particles."""

import numpy as np

from engine.cpu.workers import parallel_for
from engine.filters.particles.chunks import span
from engine.filters.particles.cloud import recentre
from engine.filters.particles.lasting import commit
from engine.filters.particles.sampler import AGE, ANCESTORS, FAMILIES, FRAME, LABELS, TAIL, WEIGHTS, Sampler
from engine.jit import kernel
from engine.numerics.lanes import copy, pick
from engine.structs import Matrix, Vector

_RENAME_EVERY = 10
"""Resamplings."""


@kernel
def store(particles: Sampler, source: Vector, out: Vector, starting: bool, resampled: bool) -> None:
    """Write the cloud that was drawn from the state `source` as the state `out`."""
    cloud, tail = particles.cloud, particles.state_size - TAIL
    for number in range(len(particles.lasting)):
        commit(particles.lasting[number], particles.importance, cloud, particles.weights, source, out)
    age = 0.0 if starting else source[tail + AGE] + resampled
    parallel_for(
        _store_chunk, len(cloud.tallies), cloud.workers, particles, source, out, starting, age == _RENAME_EVERY
    )
    out[tail + AGE] = age % _RENAME_EVERY
    copy(out[tail + FRAME :], particles.origins[:, 0], 2)


@kernel
def _store_chunk(
    chunk: int, _: int, particles: Sampler, source: Vector, out: Vector, starting: bool, renaming: bool
) -> None:
    cloud, size, count = particles.cloud, particles.model.size, particles.cloud.count
    first, n = span(chunk, count)
    families, ancestors = out[(size + FAMILIES) * count + first :], cloud.ancestors[first:]
    for i in range(size):
        copy(out[i * count + first :], cloud.points[i][first:], n)
    copy(out[(size + WEIGHTS) * count + first :], particles.weights[first:], n)
    if starting:
        for i in range(n):
            families[i] = (first + i) * (LABELS + 1)
    else:
        pick(families, source[(size + FAMILIES) * count :], ancestors, n)
    for i in range(n if renaming else 0):
        families[i] = (families[i] - LABELS * np.floor(families[i] / LABELS)) * LABELS + (first + i)
    for i in range(n if particles.keeps_ancestors else 0):
        out[(size + ANCESTORS) * count + first + i] = ancestors[i]


@kernel
def carry_to(particles: Sampler, source: Vector, later: Vector) -> None:
    """On the Earth, take the particles that were moved from one state into the frame of another."""
    if particles.model.latitude >= 0:
        origins, tail = particles.origins, particles.state_size - TAIL
        copy(origins[:2, 0], source[tail + FRAME :], 2)
        copy(origins[2:, 0], later[tail + FRAME :], 2)
        recentre(particles.cloud, origins[:2], origins[2:])


def resized(old: Sampler, new: Sampler, states: Matrix) -> Matrix:
    """The same clouds as states of another filter, resampled if it has another number of particles."""
    if _form(old) == _form(new):
        return states
    size, count, own = new.model.size, new.cloud.count, np.arange(new.cloud.count)
    runs = states[:, : (size + ANCESTORS) * old.cloud.count].reshape(len(states), -1, old.cloud.count)
    if count != old.cloud.count:
        chosen = [np.searchsorted(weights.cumsum(), (own + 0.5) / count) for weights in runs[:, size + WEIGHTS]]
        runs = np.take_along_axis(runs, np.minimum(chosen, old.cloud.count - 1)[:, None], axis=2)
        runs[:, size + WEIGHTS], runs[:, size + FAMILIES] = 1 / count, own * (LABELS + 1)
    ancestors = np.tile(own, (len(states), int(new.keeps_ancestors)))
    forgotten = np.zeros((len(states), sum(each.stop - each.first for each in new.lasting)))
    return np.hstack([runs.reshape(len(states), -1), ancestors, forgotten, states[:, -TAIL:]])


def _form(particles: Sampler) -> object:
    """All that decides where things stand in a state."""
    return particles.cloud.count, particles.keeps_ancestors, [(each.value, each.stop) for each in particles.lasting]

"""Divides a resampled cloud into groups that are each about Gaussian, so that kernels keep rings and separate peaks."""

import math

import numpy as np

from engine.cpu.workers import parallel_for
from engine.filters.particles.chunks import chunks_in, span, tally
from engine.filters.particles.cloud import MOST_GROUPS, Cloud, set_moments
from engine.jit import kernel
from engine.numerics.lanes import copy, total
from engine.numerics.triangular import factor
from engine.structs import Vector

_LEAST_GAIN = 0.03
"""In nats a particle. Halving a Gaussian loses 0.19, and halving a ring gains 0.14."""


@kernel
def group(cloud: Cloud) -> None:
    """Halve groups at their mean while that describes them better. Reorders the moved particles and their ancestors."""
    bounds, number = cloud.bounds, 0
    while number < cloud.groups[0] < MOST_GROUPS:
        first, stop = bounds[number], bounds[number + 1]
        whole = _entropy(cloud, first, stop, 0, -np.inf, np.inf)
        best_gain, best_axis, best_cut = _LEAST_GAIN, -1, 0.0
        for axis in range(cloud.model.axes or cloud.model.size):
            cut = total(cloud.moved[axis][first:], stop - first) / (stop - first)
            gain = (
                whole
                - _entropy(cloud, first, stop, axis, -np.inf, cut)
                - _entropy(cloud, first, stop, axis, cut, np.inf)
            )
            if gain > best_gain:
                best_gain, best_axis, best_cut = gain, axis, cut
        if best_axis < 0:
            number += 1
            continue
        for later in range(cloud.groups[0], number, -1):
            bounds[later + 1] = bounds[later]
        bounds[number + 1] = _partition(cloud, first, stop, best_axis, best_cut)
        cloud.groups[0] += 1


@kernel
def _entropy(cloud: Cloud, first: int, stop: int, axis: int, low: float, high: float) -> float:
    """What it costs, for each particle of the group, to describe those in this band by one Gaussian.

    Akaike's penalty counts copies of one particle once. A band with too few to show a covariance costs infinity.
    """
    size, n, distinct = cloud.model.size, stop - first, 0.0
    parallel_for(_tally_band, chunks_in(n), cloud.workers, cloud, first, n, axis, low, high)
    for chunk in range(chunks_in(n)):
        distinct += cloud.tallies[chunk, 0, size]
    if distinct < 3 * (size + 1):
        return np.inf
    inside = set_moments(cloud, chunks_in(n))
    for i in range(size):
        copy(cloud.noise[i, :, 0], cloud.covariance[i], i + 1)
    factor(cloud.noise, size, 1)
    cost = size * (size + 3) / (2 * distinct) - math.log(inside / n)
    for i in range(size):
        # A component that is fixed, or fixed by the others, costs the same however the cloud is divided.
        if cloud.noise[i, i, 0] > 1e-12 * cloud.covariance[i, i] + 1e-24 * cloud.mean[i] ** 2:
            cost += math.log(cloud.noise[i, i, 0]) / 2
    return cost * inside / n


@kernel
def _tally_band(
    chunk: int, worker: int, cloud: Cloud, start: int, count: int, axis: int, low: float, high: float
) -> None:
    """A free corner of the tally counts those that differ from the particle before them."""
    first, n = span(chunk, count)
    along, weights, distinct = cloud.moved[axis][start + first :], cloud.scratch[2 * worker + 1, 0], 0
    for lane in range(n):
        weights[lane] = 1.0 if (along[lane] > low) & (along[lane] <= high) else 0.0
    skipped = int(not first)
    later, chosen, earlier = along[skipped:], weights[skipped:], cloud.moved[axis][start + first + skipped - 1 :]
    for lane in range(n - skipped):
        distinct += (chosen[lane] > 0) & (later[lane] != earlier[lane])
    tally(cloud.moved, start + first, weights, n, cloud.scratch[2 * worker], cloud.tallies[chunk])
    cloud.tallies[chunk, 0, cloud.model.size] = distinct


@kernel
def _partition(cloud: Cloud, first: int, stop: int, axis: int, cut: float) -> int:
    """Put those up to the cut first, keeping copies side by side. Returns where the others begin."""
    n, places, spare, along = stop - first, cloud.spare[1], cloud.spare[0], cloud.moved[axis][first:]
    below = 0
    for i in range(n):
        below += along[i] <= cut
    lower, upper = 0, below
    for i in range(n):
        places[i] = lower if along[i] <= cut else upper
        lower, upper = lower + (along[i] <= cut), upper + (along[i] > cut)
    for component in range(cloud.model.size):
        _reorder(cloud.moved[component][first:], places, spare, n)
    _reorder(cloud.ancestors[first:], places, spare, n)  # type: ignore[arg-type]
    return first + below


@kernel
def _reorder(row: Vector, places: Vector, spare: Vector, n: int) -> None:
    for i in range(n):
        spare[int(places[i])] = row[i]
    copy(row, spare, n)

"""One step of smoothing a cloud, in time linear in its size (Bunch and Godsill 2013)."""

import math

from engine.filters.particles.cloud import Cloud, whiten
from engine.filters.particles.resampling import Resampling, resample
from engine.jit import inline, kernel
from engine.numerics.lanes import fill, pick
from engine.numerics.random import mix, uniform
from engine.structs import Vector

_ROUNDS = 4


@kernel
def simulate_backward(cloud: Cloud, later: Vector, ancestors: Vector, stream: int, weights: Vector) -> None:
    """Write the smoothed weights of the cloud's particles, whose kernels must be set.

    Paths drawn from the later cloud go back to their true ancestors. A few Metropolis steps then let each
    change to another that could have led there, without which all paths would soon merge into one.
    """
    size, count, current, candidates = cloud.model.size, cloud.count, cloud.normal[0], cloud.ancestors
    resample(
        Resampling.SYSTEMATIC.value,
        later[size * count :][:count],
        mix(stream, 0),
        cloud.ancestors,
        cloud.spare,
        cloud.workers,
    )
    pick(current, ancestors, cloud.ancestors, count)
    movable = True
    for i in range(size):
        pick(cloud.points[i], later[i * count :], cloud.ancestors, count)
        movable &= cloud.roots[0, i, i] > 0
    resample(Resampling.SYSTEMATIC.value, cloud.weights, mix(stream, 1), candidates, cloud.spare, cloud.workers)
    if movable:
        whiten(cloud, cloud.points)
        whiten(cloud, cloud.centres)
    fill(weights, 0.0, count)
    for path in range(count):
        chosen, substream = int(current[path]), mix(stream, 2 + path)
        distance = _squared_distance(cloud, path, chosen)
        for attempt in range(_ROUNDS if movable else 0):
            bits = mix(substream, attempt)
            candidate = candidates[int(uniform(bits) * count)]
            proposed = _squared_distance(cloud, path, candidate)
            if proposed < distance + 50 and uniform(bits >> 32) < math.exp((distance - proposed) / 2):
                chosen, distance = candidate, proposed
        weights[chosen] += 1 / count


@inline
def _squared_distance(cloud: Cloud, path: int, particle: int) -> float:
    result = 0.0
    for i in range(cloud.model.size):
        result += (cloud.points[i, path] - cloud.centres[i, particle]) ** 2
    return result

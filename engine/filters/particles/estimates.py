"""What a cloud says beyond its mean and covariance: its radius, and the Monte Carlo error of that mean."""

import math

import numpy as np

from engine.cpu.workers import parallel_for
from engine.filters.particles.chunks import span
from engine.filters.particles.cloud import Cloud
from engine.filters.particles.sampler import LABELS
from engine.filters.radius import cloud_radius
from engine.jit import kernel
from engine.numerics.lanes import add_product, copy, dot, fill
from engine.structs import Vector


@kernel
def radius_of(cloud: Cloud) -> float:
    """In metres, round the mean position, holding 95% of the weight. The cloud's moments must have been taken."""
    parallel_for(_take_distances, len(cloud.tallies), cloud.workers, cloud)
    return cloud_radius(cloud.spare[0][: cloud.count], cloud.spare[1][: cloud.count])


@kernel
def _take_distances(chunk: int, _: int, cloud: Cloud) -> None:
    """The spare rows get the positions' squared offsets, and a copy of the weights."""
    first, n = span(chunk, cloud.count)
    fill(cloud.spare[0][first:], 0.0, n)
    for i in range(cloud.model.axes):
        add_product(cloud.spare[0][first:], cloud.centres[i][first:], cloud.centres[i][first:], n)
    copy(cloud.spare[1][first:], cloud.weights[first:], n)


@kernel
def monte_carlo_errors(cloud: Cloud, families: Vector, errors: Vector) -> None:
    """The standard error of each mean, from the spread between families (Olsson and Douc 2019).

    Particles with one forebear 10 to 20 resamplings ago err together; taking them as independent would
    understate the error several times over.
    """
    size, squares = cloud.model.size, cloud.tallies[0, 0]
    parallel_for(_square_family_sums, size + 1, cloud.workers, cloud, families, squares)
    independent = 1 - squares[size]
    for component in range(size):
        # One family has no spread to show, and is worth about one draw.
        variance = cloud.covariance[component, component]
        errors[component] = math.sqrt(
            min(squares[component] / independent, variance) if independent > 0.05 else variance
        )


@kernel
def _square_family_sums(component: int, _: int, cloud: Cloud, families: Vector, squares: Vector) -> None:
    """Of a component's weighted offsets; or after the last, of the weights."""
    sums, plain = cloud.normal[component], component == cloud.model.size
    offsets = cloud.weights if plain else cloud.centres[component]
    fill(sums, 0.0, cloud.count)
    for i in range(cloud.count):
        sums[np.uint64(int(families[i] / LABELS))] += cloud.weights[i] * (1.0 if plain else offsets[i])
    squares[component] = dot(sums, sums, cloud.count)

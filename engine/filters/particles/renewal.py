"""Regularising a cloud together with its sensors' lasting errors."""

import math

from engine.filters.particles.cloud import discretise, draw_points, take_moments, take_root, whiten
from engine.filters.particles.grouping import group
from engine.filters.particles.lasting import follow_kernel
from engine.filters.particles.sampler import Sampler
from engine.jit import kernel
from engine.numerics.lanes import add_scaled, copy, fill, set_scaled
from engine.numerics.random import fill_normal
from engine.structs import Vector


@kernel
def renew_with_errors(particles: Sampler, state: Vector, stream: int) -> None:
    """A bias never moves, so resampling alone would leave one value of it in the end, and a wrong one.

    Only a cloud of one peak is renewed, by Liu and West's kernel.
    """
    cloud, size, count, bandwidth = particles.cloud, particles.model.size, particles.cloud.count, particles.bandwidth
    discretise(cloud, 0.0)
    for i in range(size):
        copy(cloud.moved[i], cloud.points[i], count)
    group(cloud)
    if cloud.groups[0] > 1:
        return
    take_moments(cloud, cloud.points, particles.weights)
    for i in range(size):
        copy(cloud.noise[i, :, 0], cloud.covariance[i], size)
        copy(cloud.moved[i], cloud.centres[i], count)
        fill(cloud.centres[i], cloud.mean[i], count)
    take_root(cloud.noise, cloud.roots[0], size)
    for i in range(size):
        if not cloud.roots[0, i, i] > 1e-9 * abs(cloud.mean[i]):
            return
    whiten(cloud, cloud.moved)
    fill_normal(cloud.normal, size, stream, 0, count)
    for i in range(size):
        set_scaled(cloud.normal[i], bandwidth, cloud.normal[i], count)
        add_scaled(cloud.normal[i], math.sqrt(1 - bandwidth**2), cloud.moved[i], count)
    for number in range(len(particles.lasting)):
        follow_kernel(particles.lasting[number], cloud, particles.weights, state, bandwidth)
    draw_points(cloud, cloud.points, count)
    for i in range(size):
        copy(state[i * count :], cloud.points[i], count)

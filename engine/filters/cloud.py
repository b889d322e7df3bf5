"""A cloud of particles on its way through one step. Rows are components, and each particle is a lane."""

import math

import numpy as np

from engine import earth
from engine.jit import kernel
from engine.lanes import add_scaled, copy, dot, fill, set_product, set_scaled, total
from engine.model import Model, noise_factor, reflect, scale_with_speed
from engine.structs import Cube, Integers, Matrix, Struct, Vector, present
from engine.triangular import factor

MOST_GROUPS = 64


class Cloud(Struct):
    """Each particle of the next cloud is its centre plus its group's root times its row of `normal`."""

    model: Model
    count: int
    ancestors: Integers
    weights: Vector
    moved: Matrix
    """Where the motion takes each ancestor, without noise."""
    centres: Matrix
    points: Matrix
    normal: Matrix
    F: Cube
    Q: Cube
    noise: Cube
    roots: Cube
    groups: Integers
    """How many there are, as its one entry."""
    bounds: Integers
    mean: Vector
    covariance: Matrix
    dt: Matrix
    shift: Matrix
    spare: Matrix

    @staticmethod
    def create(model: Model, count: int) -> "Cloud":
        size = model.size
        moved, centres, points = np.zeros((3, size, count))
        F, Q, noise = np.zeros((3, size, size, 1))
        return Cloud(
            model=model,
            count=count,
            ancestors=np.zeros(count + 1, np.int64),
            weights=np.zeros(count),
            moved=moved,
            centres=centres,
            points=points,
            normal=np.zeros((max(size + 1, 6), count)),
            F=F,
            Q=Q,
            noise=noise,
            roots=np.zeros((MOST_GROUPS, size, size)),
            groups=np.ones(1, np.int64),
            bounds=np.zeros(MOST_GROUPS + 1, np.int64),
            mean=np.zeros(size),
            covariance=np.zeros((size, size)),
            dt=np.zeros((1, count)),
            shift=np.zeros((4, 1)),
            spare=np.zeros((2, count + 1)),
        )


@kernel
def keep_all(cloud: Cloud, state: Vector) -> None:
    """Make each particle of a stored cloud its own ancestor, with its weight."""
    for i in range(cloud.count):
        cloud.ancestors[i] = i
    copy(cloud.weights, state[cloud.model.size * cloud.count :], cloud.count)


@kernel
def pick(out: Vector, row: Vector, ancestors: Integers, count: int) -> None:
    for i in range(count):
        out[i] = row[np.uint64(ancestors[i])]


@kernel
def move(cloud: Cloud, state: Vector, dt: float) -> None:
    model, count, parents = cloud.model, cloud.count, cloud.points
    for i in range(model.size):
        pick(parents[i], state[i * count :], cloud.ancestors, count)
    discretise(cloud, dt)
    if model.noise_speed < np.inf:
        east, north = dot(parents[model.axes], cloud.weights, count), dot(parents[model.axes + 1], cloud.weights, count)
        cloud.dt[0, 0] = noise_factor(model.noise_speed, east, north)
        scale_with_speed(model, cloud.Q, cloud.dt[0], 1)
    if model.move is not None:
        fill(cloud.dt[0], dt, count)
        present(model.move)(parents, cloud.dt, model.motion_p, cloud.moved, count)
        return
    for i in range(model.size):
        fill(cloud.moved[i], 0.0, count)
        for j in range(model.size):
            if cloud.F[i, j, 0]:
                add_scaled(cloud.moved[i], cloud.F[i, j, 0], parents[j], count)


@kernel
def discretise(cloud: Cloud, dt: float) -> None:
    """Begins a move, with all the particles in one group."""
    cloud.dt[0, 0], cloud.groups[0], cloud.bounds[1] = dt, 1, cloud.count
    cloud.model.discretise(cloud.dt[0], cloud.model.motion_p, cloud.F, cloud.Q, 1)


@kernel
def recentre(cloud: Cloud, origin: Matrix, fix: Matrix) -> None:
    """Carry the moved particles from the frame of `origin` into that of `fix`, which becomes the origin."""
    earth.recentre(origin, fix, cloud.shift, 1)
    cosine, sine = cloud.shift[earth.COS, 0], cloud.shift[earth.SIN, 0]
    for i in range(0, cloud.model.size - 1, 2):
        east, north = cloud.moved[i], cloud.moved[i + 1]
        gone_east, gone_north = (0.0, 0.0) if i else (cloud.shift[earth.EAST, 0], cloud.shift[earth.NORTH, 0])
        for lane in range(cloud.count):
            x, y = east[lane] - gone_east, north[lane] - gone_north
            east[lane], north[lane] = cosine * x - sine * y, sine * x + cosine * y


@kernel
def take_moments(cloud: Cloud, points: Matrix, weights: Vector, first: int, stop: int) -> None:
    """Sets the mean and covariance of these points, whose weights sum to 1, and leaves their offsets in `centres`."""
    n, weighted = stop - first, cloud.spare[0]
    for i in range(cloud.model.size):
        offsets, row = cloud.centres[i][first:], points[i][first:]
        mean = cloud.mean[i] = dot(row, weights, n)
        for lane in range(n):
            offsets[lane] = row[lane] - mean
            weighted[lane] = offsets[lane] * weights[lane]
        for j in range(i + 1):
            cloud.covariance[i, j] = cloud.covariance[j, i] = dot(weighted, cloud.centres[j][first:], n)


@kernel
def set_kernel(cloud: Cloud, bandwidth: float) -> None:
    """The centres, and each group's root of the noise round them: the motion's, plus bandwidth² of its covariance.

    The centres shrink towards the group's mean by just what keeps its covariance as it is (Liu and West).
    """
    model, noise = cloud.model, cloud.noise
    for number in range(cloud.groups[0]):
        first, stop = cloud.bounds[number], cloud.bounds[number + 1]
        n = stop - first
        if bandwidth:
            set_scaled(cloud.spare[1], 1 / total(cloud.weights[first:], n), cloud.weights[first:], n)
            take_moments(cloud, cloud.moved, cloud.spare[1], first, stop)
        for i in range(model.size):
            centres, mean, kept = cloud.centres[i][first:], cloud.mean[i], math.sqrt(1 - bandwidth**2)
            if bandwidth:
                for lane in range(n):
                    centres[lane] = mean + kept * centres[lane]
            else:
                copy(centres, cloud.moved[i][first:], n)
            for j in range(i + 1):
                jitter = bandwidth**2 * cloud.covariance[i, j] if bandwidth else 0.0
                noise[i, j, 0] = model.noise[model.noise_of_state[i]] * cloud.Q[i, j, 0] + jitter
        take_root(noise, cloud.roots[number], model.size)


@kernel
def take_root(covariance: Cube, root: Matrix, size: int) -> None:
    """Cholesky's root of a covariance of one lane, which this uses up."""
    factor(covariance, size, 1)
    for i in range(size):
        for j in range(i + 1):
            root[i, j] = math.sqrt(covariance[j, j, 0]) * (covariance[i, j, 0] if j < i else 1.0)


@kernel
def whiten(cloud: Cloud, points: Matrix) -> None:
    """By the first group's root, which must not be singular."""
    for i in range(cloud.model.size):
        for j in range(i):
            add_scaled(points[i], -cloud.roots[0, i, j], points[j], cloud.count)
        set_scaled(points[i], 1 / cloud.roots[0, i, i], points[i], cloud.count)


@kernel
def scatter(cloud: Cloud, out: Matrix) -> None:
    """out = centres + root · normal, bounced off the floor's edges."""
    for i in range(cloud.model.size):
        copy(out[i], cloud.centres[i], cloud.count)
        for number in range(cloud.groups[0]):
            first, stop, root = cloud.bounds[number], cloud.bounds[number + 1], cloud.roots[number]
            for j in range(i + 1):
                if root[i, j]:
                    add_scaled(out[i][first:], root[i, j], cloud.normal[j][first:], stop - first)
    model = cloud.model
    for axis in range(len(model.floor)):
        position, signs, lowest, highest = out[axis], cloud.spare[0], model.floor[axis, 0], model.floor[axis, 1]
        for lane in range(cloud.count):
            position[lane], signs[lane] = reflect(position[lane], lowest, highest)
        for i in range(axis + model.axes, model.size // model.axes * model.axes, model.axes):
            set_product(out[i], out[i], signs, cloud.count)

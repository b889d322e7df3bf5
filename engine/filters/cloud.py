"""A cloud of particles on its way through one step. Rows are components, and each particle is a lane."""

import math

import numpy as np

from engine import earth
from engine.jit import kernel
from engine.lanes import add_scaled, copy, dot, fill
from engine.model import Model
from engine.structs import Cube, Integers, Matrix, Struct, Vector, present
from engine.triangular import factor


class Cloud(Struct):
    """Each particle of the next cloud is its centre plus `root` times its row of `normal`."""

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
    """Factored."""
    root: Matrix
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
        root, covariance = np.zeros((2, size, size))
        return Cloud(
            model=model,
            count=count,
            ancestors=np.zeros(count + 1, np.int64),
            weights=np.zeros(count),
            moved=moved,
            centres=centres,
            points=points,
            normal=np.zeros((size + 1, count)),
            F=F,
            Q=Q,
            noise=noise,
            root=root,
            mean=np.zeros(size),
            covariance=covariance,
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
    cloud.dt[0, 0] = dt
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
def take_moments(cloud: Cloud, points: Matrix) -> None:
    """Sets the weighted mean and covariance, and leaves the points' offsets from the mean in `centres`."""
    count, weighted = cloud.count, cloud.spare[0]
    for i in range(cloud.model.size):
        mean = cloud.mean[i] = dot(points[i], cloud.weights, count)
        offsets, row = cloud.centres[i], points[i]
        for lane in range(count):
            offsets[lane] = row[lane] - mean
            weighted[lane] = offsets[lane] * cloud.weights[lane]
        for j in range(i + 1):
            cloud.covariance[i, j] = cloud.covariance[j, i] = dot(weighted, cloud.centres[j], count)


@kernel
def set_kernel(cloud: Cloud, bandwidth: float) -> None:
    """The centres, and the root of the noise round them: the motion's, plus bandwidth² of the cloud's covariance.

    The centres shrink towards the mean by just what keeps the cloud's covariance as it is (Liu and West).
    """
    model, count, noise = cloud.model, cloud.count, cloud.noise
    if bandwidth:
        take_moments(cloud, cloud.moved)
    for i in range(model.size):
        if bandwidth:
            centres, mean, kept = cloud.centres[i], cloud.mean[i], math.sqrt(1 - bandwidth**2)
            for lane in range(count):
                centres[lane] = mean + kept * centres[lane]
        else:
            copy(cloud.centres[i], cloud.moved[i], count)
        for j in range(i + 1):
            jitter = bandwidth**2 * cloud.covariance[i, j] if bandwidth else 0.0
            noise[i, j, 0] = model.noise[model.noise_of_state[i]] * cloud.Q[i, j, 0] + jitter
    take_root(cloud)


@kernel
def take_root(cloud: Cloud) -> None:
    noise = cloud.noise
    factor(noise, cloud.model.size, 1)
    for i in range(cloud.model.size):
        for j in range(i + 1):
            cloud.root[i, j] = math.sqrt(noise[j, j, 0]) * (noise[i, j, 0] if j < i else 1.0)


@kernel
def scatter(cloud: Cloud, centres: Matrix, out: Matrix) -> None:
    """out = centres + root · normal."""
    for i in range(cloud.model.size):
        copy(out[i], centres[i], cloud.count)
        for j in range(i + 1):
            if cloud.root[i, j]:
                add_scaled(out[i], cloud.root[i, j], cloud.normal[j], cloud.count)

"""A cloud of particles on its way through one step. Rows are components, and each particle is a lane."""

import math
from dataclasses import replace

import numpy as np

from engine.cpu.workers import parallel_for
from engine.filters.particles.chunks import CHUNK, chunks_in, join, span, tally
from engine.jit import kernel
from engine.model import Model, noise_factor, reflect, scale_with_speed
from engine.numerics import earth
from engine.numerics.lanes import add_scaled, copy, fill, pick, set_scaled
from engine.numerics.triangular import factor
from engine.structs import Cube, Integers, Matrix, Struct, Vector, present

MOST_GROUPS = 64


class Cloud(Struct):
    """Each particle of the next cloud is its centre plus its group's root times its row of `normal`."""

    model: Model
    count: int
    workers: int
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
    means: Matrix
    """Of each group."""
    groups: Integers
    """How many there are, as its one entry."""
    bounds: Integers
    mean: Vector
    covariance: Matrix
    dt: Matrix
    shift: Matrix
    spare: Matrix
    tallies: Cube
    """One for each chunk, of the components or of the values."""
    scratch: Cube
    """Two matrices for each worker."""

    @staticmethod
    def create(model: Model, count: int, workers: int = 1) -> "Cloud":
        size, lanes, widest = model.size, min(count, CHUNK), max(model.size, len(model.period))
        moved, centres, points = np.zeros((3, size, count))
        F, Q, noise = np.zeros((3, size, size, 1))
        return Cloud(
            model=model,
            count=count,
            workers=workers,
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
            means=np.zeros((MOST_GROUPS, size)),
            groups=np.ones(1, np.int64),
            bounds=np.zeros(MOST_GROUPS + 1, np.int64),
            mean=np.zeros(size),
            covariance=np.zeros((size, size)),
            dt=np.zeros((1, lanes)),
            shift=np.zeros((4, 1)),
            spare=np.zeros((2, count + 1)),
            tallies=np.zeros((chunks_in(count), widest + 1, widest + 1)),
            scratch=np.zeros((2 * workers, widest + 1, lanes)),
        )

    def part(self) -> "Cloud":
        """Room for one chunk of this cloud, with the same groups."""
        return replace(Cloud.create(self.model, min(self.count, CHUNK)), roots=self.roots, groups=self.groups)


@kernel
def keep_all(cloud: Cloud, state: Vector) -> None:
    """Make each particle of a stored cloud its own ancestor, with its weight."""
    parallel_for(_keep, len(cloud.tallies), cloud.workers, cloud, state)


@kernel
def _keep(chunk: int, _: int, cloud: Cloud, state: Vector) -> None:
    first, n = span(chunk, cloud.count)
    ancestors = cloud.ancestors[first:]
    for lane in range(n):
        ancestors[lane] = first + lane
    copy(cloud.weights[first:], state[cloud.model.size * cloud.count + first :], n)


@kernel
def copy_rows(cloud: Cloud, out: Vector, rows: Vector, n: int) -> None:
    """`copy`, shared among the cloud's workers."""
    parallel_for(_copy, chunks_in(n), cloud.workers, out, rows, n)


@kernel
def _copy(chunk: int, _: int, out: Vector, rows: Vector, count: int) -> None:
    first, n = span(chunk, count)
    copy(out[first:], rows[first:], n)


@kernel
def move(cloud: Cloud, state: Vector, dt: float) -> None:
    """Take the cloud's ancestors, which are particles of this state, `dt` seconds on and into `moved`."""
    model, count = cloud.model, cloud.count
    discretise(cloud, dt)
    if model.noise_speed < np.inf:
        east = north = 0.0
        for i in range(count):
            east += cloud.weights[i] * state[model.axes * count + cloud.ancestors[i]]
            north += cloud.weights[i] * state[(model.axes + 1) * count + cloud.ancestors[i]]
        cloud.dt[0, 0] = noise_factor(model.noise_speed, east, north)
        scale_with_speed(model, cloud.Q, cloud.dt[0], 1)
    if model.move is not None:
        fill(cloud.dt[0], dt, cloud.dt.shape[1])
    parallel_for(_move, len(cloud.tallies), cloud.workers, cloud, state)


@kernel
def _move(chunk: int, worker: int, cloud: Cloud, state: Vector) -> None:
    model, (first, n) = cloud.model, span(chunk, cloud.count)
    parents, images = cloud.scratch[2 * worker][: model.size], cloud.scratch[2 * worker + 1][: model.size]
    for i in range(model.size):
        pick(parents[i], state[i * cloud.count :], cloud.ancestors[first:], n)
    if model.move is not None:
        present(model.move)(parents, cloud.dt, model.motion_p, images, n)
    for i in range(model.size):
        moved = cloud.moved[i][first:]
        if model.move is not None:
            copy(moved, images[i], n)
            continue
        set_scaled(moved, cloud.F[i, i, 0], parents[i], n)
        for j in range(model.size):
            if j != i and cloud.F[i, j, 0]:
                add_scaled(moved, cloud.F[i, j, 0], parents[j], n)


@kernel
def discretise(cloud: Cloud, dt: float) -> None:
    """Begins a move, with all the particles in one group."""
    cloud.dt[0, 0], cloud.groups[0], cloud.bounds[1] = dt, 1, cloud.count
    cloud.model.discretise(cloud.dt[0], cloud.model.motion_p, cloud.F, cloud.Q, 1)


@kernel
def recentre(cloud: Cloud, origin: Matrix, fix: Matrix) -> None:
    """Carry the moved particles from the frame of `origin` into that of `fix`, which becomes the origin."""
    earth.recentre(origin, fix, cloud.shift, 1)
    parallel_for(_carry, len(cloud.tallies), cloud.workers, cloud)


@kernel
def _carry(chunk: int, _: int, cloud: Cloud) -> None:
    first, n = span(chunk, cloud.count)
    cosine, sine = cloud.shift[earth.COS, 0], cloud.shift[earth.SIN, 0]
    for i in range(0, cloud.model.size - 1, 2):
        east, north = cloud.moved[i][first:], cloud.moved[i + 1][first:]
        gone_east, gone_north = (0.0, 0.0) if i else (cloud.shift[earth.EAST, 0], cloud.shift[earth.NORTH, 0])
        for lane in range(n):
            x, y = east[lane] - gone_east, north[lane] - gone_north
            east[lane], north[lane] = cosine * x - sine * y, sine * x + cosine * y


@kernel
def take_moments(cloud: Cloud, points: Matrix, weights: Vector) -> None:
    """Sets the mean and covariance of these points, and leaves their offsets in `centres`."""
    _weigh_points(cloud, points, weights, 0, cloud.count)
    parallel_for(_take_offsets, len(cloud.tallies), cloud.workers, cloud, points)


@kernel
def _take_offsets(chunk: int, _: int, cloud: Cloud, points: Matrix) -> None:
    first, n = span(chunk, cloud.count)
    for i in range(cloud.model.size):
        offsets, row, mean = cloud.centres[i][first:], points[i][first:], cloud.mean[i]
        for lane in range(n):
            offsets[lane] = row[lane] - mean


@kernel
def _weigh_points(cloud: Cloud, points: Matrix, weights: Vector, start: int, stop: int) -> None:
    parallel_for(_tally, chunks_in(stop - start), cloud.workers, cloud, points, weights, start, stop)
    set_moments(cloud, chunks_in(stop - start))


@kernel
def _tally(chunk: int, worker: int, cloud: Cloud, points: Matrix, weights: Vector, start: int, stop: int) -> None:
    first, n = span(chunk, stop - start)
    tally(points, start + first, weights[start + first :], n, cloud.scratch[2 * worker], cloud.tallies[chunk])


@kernel
def set_moments(cloud: Cloud, chunks: int) -> float:
    """The mean and covariance, from so many tallies. Returns their mass."""
    size, whole = cloud.model.size, cloud.tallies[0]
    join(cloud.tallies[:chunks], size)
    for i in range(size):
        cloud.mean[i] = whole[size, i]
        for j in range(i + 1):
            cloud.covariance[i, j] = cloud.covariance[j, i] = whole[i, j] / whole[size, size]
    return float(whole[size, size])


@kernel
def set_kernel(cloud: Cloud, bandwidth: float) -> None:
    """Each group's root of the noise round its centres: the motion's, plus bandwidth² of its covariance."""
    model, noise = cloud.model, cloud.noise
    for number in range(cloud.groups[0]):
        if bandwidth:
            _weigh_points(cloud, cloud.moved, cloud.weights, cloud.bounds[number], cloud.bounds[number + 1])
            copy(cloud.means[number], cloud.mean, model.size)
        for i in range(model.size):
            for j in range(i + 1):
                jitter = bandwidth**2 * cloud.covariance[i, j] if bandwidth else 0.0
                noise[i, j, 0] = model.noise[model.noise_of_state[i]] * cloud.Q[i, j, 0] + jitter
        take_root(noise, cloud.roots[number], model.size)


@kernel
def set_centres(part: Cloud, cloud: Cloud, bandwidth: float, first: int, n: int) -> None:
    """Make `part` these particles of the cloud, whose kernel must be set.

    The centres shrink towards their group's mean by just what keeps its covariance as it is (Liu and West).
    """
    kept = math.sqrt(1 - bandwidth**2)
    for number in range(cloud.groups[0]):
        start = part.bounds[number]
        stop = part.bounds[number + 1] = min(max(cloud.bounds[number + 1] - first, 0), n)
        for i in range(cloud.model.size):
            centres, moved = part.centres[i][start:], cloud.moved[i][first + start :]
            mean = cloud.means[number, i] if bandwidth else 0.0
            for lane in range(stop - start):
                centres[lane] = mean + kept * (moved[lane] - mean)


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
def draw_points(cloud: Cloud, out: Matrix, n: int) -> None:
    """out = centres + root · normal, bounced off the floor's edges."""
    for number in range(cloud.groups[0]):
        first, stop, root = cloud.bounds[number], cloud.bounds[number + 1], cloud.roots[number]
        for i in range(cloud.model.size):
            row, centres, own, scale = out[i][first:], cloud.centres[i][first:], cloud.normal[i][first:], root[i, i]
            for lane in range(stop - first):
                row[lane] = centres[lane] + scale * own[lane]
            for j in range(i):
                if root[i, j]:
                    add_scaled(row, root[i, j], cloud.normal[j][first:], stop - first)
    bounce(cloud, out, n)


@kernel
def bounce(cloud: Cloud, out: Matrix, n: int) -> None:
    """Off the floor's edges."""
    model = cloud.model
    for axis in range(len(model.floor)):
        position, signs, lowest, highest = out[axis], cloud.spare[0], model.floor[axis, 0], model.floor[axis, 1]
        for lane in range(n):
            position[lane], signs[lane] = reflect(position[lane], lowest, highest)
        for i in range(axis + model.axes, model.size // model.axes * model.axes, model.axes):
            row = out[i]
            for lane in range(n):
                row[lane] *= signs[lane]
